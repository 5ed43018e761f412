// Registers the communicator "mpi".
#include "distributed/communicators/mpi/calls.h"
#include "tandem/communicator.h"

namespace tandem::communicators::mpi {
namespace {

class Communicator {
 public:
  explicit Communicator(const CommunicatorOptions& options) : rank_(options.rank), world_size_(options.world_size) {
    if (world_size_ > 1) lanes_ = std::make_unique<Lanes>(options.rendezvous, rank_, world_size_, options.timeout);
  }

  void Run(const TdmCollective& collective, void* /*stream*/) {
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

}  // namespace
}  // namespace tandem::communicators::mpi

TANDEM_PLUGIN(registrar) {
  tandem::AddCommunicator<tandem::communicators::mpi::Communicator>(
      registrar, {.name = "mpi",
                  .summary = "Open MPI, for CPUs on several hosts.",
                  .flags = TDM_COMMUNICATOR_FIXED_SUM_ORDER | TDM_COMMUNICATOR_NEEDS_MPI_LAUNCH});
}
