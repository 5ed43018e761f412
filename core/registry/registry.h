// The one table from (interface, version, name) to a plugin's C struct. Thread-safe.
#ifndef CORE_REGISTRY_REGISTRY_H_
#define CORE_REGISTRY_REGISTRY_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tandem::core {

struct Registration {
  std::string interface;
  int version;
  std::string name;
  const void* entry;
  std::string file;
};

// Adds all of them or, if one is malformed or its name is taken, none.
void Register(const std::vector<Registration>& registrations);

// Both load the plugins that wait for this device, communicator or importer.
// Null if there is none, or if its plugins do not load.
const void* FindRegistered(std::string_view interface, int version, std::string_view name);
// Throws NotFound, with the nearest names, if there is none, and Unavailable if its plugins do not load.
const void* GetRegistered(std::string_view interface, int version, std::string_view name);

// In the order of registration.
std::vector<Registration> AllRegistrations();
int64_t RegistrationCount();
// Those at version 1 of an interface.
std::vector<Registration> Registrations(std::string_view interface);

template <class Entry>
const Entry& GetRegistered(std::string_view interface, std::string_view name) {
  return *static_cast<const Entry*>(GetRegistered(interface, 1, name));
}

}  // namespace tandem::core

#endif  // CORE_REGISTRY_REGISTRY_H_
