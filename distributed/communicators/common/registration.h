// Registering a class as a communicator.
#ifndef DISTRIBUTED_COMMUNICATORS_COMMON_REGISTRATION_H_
#define DISTRIBUTED_COMMUNICATORS_COMMON_REGISTRATION_H_

#include <string>

#include "tandem/plugin.h"

namespace tandem::communicators {

// The options of TdmCommunicator::open, checked.
struct OpenOptions {
  explicit OpenOptions(const Attrs& options)
      : rank(options.get<int>("rank")),
        world_size(options.get<int>("world_size")),
        rendezvous(options.get<std::string>("rendezvous", "")),
        timeout(options.get("timeout", 0.0)),
        device_index(options.get("device_index", 0)) {
    Require(rank >= 0 && rank < world_size, "rank ", rank, " is not one of ", world_size, " ranks");
    Require(timeout >= 0, "the timeout is a number of seconds, or 0 for no limit, not ", timeout);
    Require(world_size == 1 || !rendezvous.empty(), world_size,
            " ranks need a rendezvous folder; give them all the same empty one");
  }

  int rank;
  int world_size;
  std::string rendezvous;
  double timeout;
  int device_index;
};

// A `Communicator` is made from OpenOptions, and has Run(const TdmCollective&, void* stream).
template <class Communicator>
void AddCommunicator(Registrar& registrar, const char* name, const char* summary, uint32_t flags) {
  const auto open = [](TdmAttr options, void** self) {
    return CatchErrors([&] { *self = new Communicator(OpenOptions(Attr::FromC(options).AsDict())); });
  };
  const auto close = [](void* self) { delete static_cast<Communicator*>(self); };
  const auto run = [](void* self, const TdmCollective* collective, void* stream) {
    return CatchErrors([&] { static_cast<Communicator*>(self)->Run(*collective, stream); });
  };
  registrar.Add(TDM_INTERFACE_COMMUNICATOR, name,
                TdmCommunicator{TDM_END_OF(TdmCommunicator, run), summary, flags, open, close, run});
}

}  // namespace tandem::communicators

#endif  // DISTRIBUTED_COMMUNICATORS_COMMON_REGISTRATION_H_
