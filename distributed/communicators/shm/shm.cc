// Registers the communicator "shm".
#include "distributed/communicators/shm/communicator.h"
#include "tandem/plugin.h"

namespace tandem::communicators::shm {
namespace {

TdmError* Open(TdmAttr raw_options, void** self) {
  return CatchErrors([&] {
    const Attrs options = Attr::FromC(raw_options).AsDict();
    *self = new Communicator(options.get<std::string>("rendezvous", ""), options.get<int>("rank"),
                             options.get<int>("world_size"), options.get<double>("timeout", 0));
  });
}

void Close(void* self) { delete static_cast<Communicator*>(self); }

TdmError* Run(void* self, const TdmCollective* collective, void* /*stream*/) {
  return CatchErrors([&] { static_cast<Communicator*>(self)->Run(*collective); });
}

}  // namespace
}  // namespace tandem::communicators::shm

TANDEM_PLUGIN(registrar) {
  registrar.Add(TDM_INTERFACE_COMMUNICATOR, "shm",
                TdmCommunicator{TDM_END_OF(TdmCommunicator, run), "Shared memory, for the ranks of one host.",
                                TDM_COMMUNICATOR_FIXED_SUM_ORDER, tandem::communicators::shm::Open,
                                tandem::communicators::shm::Close, tandem::communicators::shm::Run});
}
