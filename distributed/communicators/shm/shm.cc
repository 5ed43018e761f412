// Registers the communicator "shm".
#include "distributed/communicators/shm/communicator.h"
#include "tandem/communicator.h"

namespace tandem::communicators::shm {
namespace {

class Endpoint {
 public:
  explicit Endpoint(const CommunicatorOptions& options)
      : communicator_(options.rendezvous, options.rank, options.world_size, options.timeout) {}

  void Run(const TdmCollective& collective, void* /*stream*/) { communicator_.Run(collective); }

 private:
  Communicator communicator_;
};

}  // namespace
}  // namespace tandem::communicators::shm

TANDEM_PLUGIN(registrar) {
  tandem::AddCommunicator<tandem::communicators::shm::Endpoint>(
      registrar, {.name = "shm",
                  .summary = "Shared memory, for the ranks of one host.",
                  .flags = TDM_COMMUNICATOR_FIXED_SUM_ORDER | TDM_COMMUNICATOR_ONE_HOST});
}
