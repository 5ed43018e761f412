// Registers the communicator "shm".
#include "distributed/communicators/common/registration.h"
#include "distributed/communicators/shm/communicator.h"

namespace tandem::communicators::shm {
namespace {

class Endpoint {
 public:
  explicit Endpoint(const OpenOptions& options)
      : communicator_(options.rendezvous, options.rank, options.world_size, options.timeout) {}

  void Run(const TdmCollective& collective, void* /*stream*/) { communicator_.Run(collective); }

 private:
  Communicator communicator_;
};

}  // namespace
}  // namespace tandem::communicators::shm

TANDEM_PLUGIN(registrar) {
  tandem::communicators::AddCommunicator<tandem::communicators::shm::Endpoint>(
      registrar, "shm", "Shared memory, for the ranks of one host.",
      TDM_COMMUNICATOR_FIXED_SUM_ORDER | TDM_COMMUNICATOR_ONE_HOST);
}
