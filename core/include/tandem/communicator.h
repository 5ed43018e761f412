// Registering a communicator, which carries collectives between ranks. docs/writing-a-device.md walks through one.
#ifndef TANDEM_COMMUNICATOR_H_
#define TANDEM_COMMUNICATOR_H_

#include <cstdint>
#include <string>
#include <utility>

#include "tandem/c/runtime.h"
#include "tandem/plugin.h"

namespace tandem {

// What one rank's end of a communicator is opened with.
struct CommunicatorOptions {
  int rank = 0;
  int world_size = 1;
  // A folder that starts empty and that only this job's ranks share. It may be "" if there is one rank.
  std::string rendezvous = {};
  // Seconds for any one wait for another rank; 0 for no limit.
  double timeout = 0;
  // DeviceOptions::index of this rank's device.
  int device_index = 0;
};

struct CommunicatorDefinition {
  std::string name;
  std::string summary;
  // TDM_COMMUNICATOR_... bits.
  uint32_t flags = 0;
};

namespace internal {

inline CommunicatorOptions ReadCommunicatorOptions(const TdmAttr& raw) {
  const Attrs fields = Attr::FromC(raw).AsDict();
  CommunicatorOptions options;
  options.rank = fields.get<int>("rank");
  options.world_size = fields.get<int>("world_size");
  options.rendezvous = fields.get("rendezvous", options.rendezvous);
  options.timeout = fields.get("timeout", options.timeout);
  options.device_index = fields.get("device_index", options.device_index);
  Require(options.rank >= 0 && options.rank < options.world_size, "rank ", options.rank, " is not one of ",
          options.world_size, " ranks");
  Require(options.timeout >= 0, "the timeout is a number of seconds, or 0 for no limit, not ", options.timeout);
  Require(options.world_size == 1 || !options.rendezvous.empty(), options.world_size,
          " ranks need a rendezvous folder; give them all the same empty one");
  return options;
}

}  // namespace internal

// Registers a class with the members below, of which each rank makes one object. Run does what TdmCommunicator::run
// promises. It and the constructor report an error by throwing.
//
//   class MyCommunicator {
//    public:
//     explicit MyCommunicator(const CommunicatorOptions& options);
//     void Run(const TdmCollective& collective, void* stream);
//   };
template <class Communicator>
void AddCommunicator(Registrar& registrar, CommunicatorDefinition definition) {
  const CommunicatorDefinition* kept = registrar.Keep(std::move(definition));
  const auto open = [](TdmAttr options, void** self) {
    return CatchErrors([&] { *self = new Communicator(internal::ReadCommunicatorOptions(options)); });
  };
  const auto close = [](void* self) { delete static_cast<Communicator*>(self); };
  const auto run = [](void* self, const TdmCollective* collective, void* stream) {
    return CatchErrors([&] { static_cast<Communicator*>(self)->Run(*collective, stream); });
  };
  registrar.Add(
      TDM_INTERFACE_COMMUNICATOR, kept->name,
      TdmCommunicator{TDM_END_OF(TdmCommunicator, run), kept->summary.c_str(), kept->flags, open, close, run});
}

}  // namespace tandem

#endif  // TANDEM_COMMUNICATOR_H_
