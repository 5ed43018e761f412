// Registers the communicator "mpi".
#include "distributed/communicators/mpi/calls.h"
#include "tandem/plugin.h"

namespace tandem::communicators::mpi {
namespace {

class Communicator {
 public:
  explicit Communicator(const Attrs& options)
      : rank_(options.get<int>("rank")), world_size_(options.get<int>("world_size")) {
    const auto rendezvous = options.get<std::string>("rendezvous", "");
    const auto timeout = options.get<double>("timeout", 0);
    Require(rank_ >= 0 && rank_ < world_size_, "rank ", rank_, " is not one of ", world_size_, " ranks");
    Require(timeout >= 0, "the timeout is a number of seconds, or 0 for no limit, not ", timeout);
    if (world_size_ == 1) return;
    Require(!rendezvous.empty(), world_size_, " ranks need a rendezvous folder; give them all the same empty one");
    lanes_ = std::make_unique<Lanes>(rendezvous, rank_, world_size_, timeout);
  }

  void Run(const TdmCollective& collective) {
    if (lanes_) lanes_->ThrowIfFailed();
    const Call call(collective, rank_, world_size_);
    call.size() == 1 ? RunAlone(call) : RunCall(call, *lanes_);
  }

 private:
  int rank_;
  int world_size_;
  // One rank does without MPI, whose start waits for every process.
  std::unique_ptr<Lanes> lanes_;
};

TdmError* Open(TdmAttr options, void** self) {
  return CatchErrors([&] { *self = new Communicator(Attr::FromC(options).AsDict()); });
}

void Close(void* self) { delete static_cast<Communicator*>(self); }

TdmError* Run(void* self, const TdmCollective* collective, void* /*stream*/) {
  return CatchErrors([&] { static_cast<Communicator*>(self)->Run(*collective); });
}

}  // namespace
}  // namespace tandem::communicators::mpi

TANDEM_PLUGIN(registrar) {
  namespace mpi = tandem::communicators::mpi;
  registrar.Add(TDM_INTERFACE_COMMUNICATOR, "mpi",
                TdmCommunicator{TDM_END_OF(TdmCommunicator, run), "Open MPI, for CPUs on several hosts.",
                                TDM_COMMUNICATOR_FIXED_SUM_ORDER, mpi::Open, mpi::Close, mpi::Run});
}
