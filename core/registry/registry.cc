#include "core/registry/registry.h"

#include <deque>
#include <mutex>
#include <shared_mutex>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "core/base/suggest.h"
#include "core/registry/loader.h"
#include "tandem/error.h"

namespace tandem::core {
namespace {

using Key = std::tuple<std::string_view, int, std::string_view>;

Key KeyOf(const Registration& registration) {
  return {registration.interface, registration.version, registration.name};
}

struct Table {
  std::shared_mutex mutex;
  std::deque<Registration> ordered;
  absl::flat_hash_map<Key, const Registration*> by_key;
};

Table& TheTable() {
  static auto* table = new Table;
  return *table;
}

void CheckSize(const Registration& registration) {
  constexpr std::pair<std::string_view, size_t> kFirstReleaseSizes[] = {
      {TDM_INTERFACE_OP, TDM_END_OF(TdmOpDefinition, resolve)},
      {TDM_INTERFACE_GRADIENT, TDM_END_OF(TdmGradient, build)},
      {TDM_INTERFACE_DECOMPOSITION, TDM_END_OF(TdmDecomposition, build)},
      {TDM_INTERFACE_SHARDING_RULE, TDM_END_OF(TdmShardingRule, describe)},
      {TDM_INTERFACE_PASS, TDM_END_OF(TdmPass, check)},
      {TDM_INTERFACE_IMPORTER, TDM_END_OF(TdmImporter, read)},
      {TDM_INTERFACE_STAGE, TDM_END_OF(TdmStage, after)},
      {TDM_INTERFACE_MODEL, TDM_END_OF(TdmModel, batch)},
      {TDM_INTERFACE_KERNEL, TDM_END_OF(TdmKernel, prepare)},
      {TDM_INTERFACE_DEVICE, TDM_END_OF(TdmDevice, event_synchronize)},
      {TDM_INTERFACE_COMMUNICATOR, TDM_END_OF(TdmCommunicator, run)},
  };
  Require(!registration.name.empty() && registration.entry != nullptr, "a ", registration.interface,
          " was registered without a name or without a struct");
  for (const auto& [interface, wanted] : kFirstReleaseSizes) {
    if (interface != registration.interface || registration.version != 1) continue;
    const size_t size = *static_cast<const size_t*>(registration.entry);
    Require(size >= wanted, "the ", interface, " '", registration.name, "' gives its size as ", size,
            " bytes, but needs at least ", wanted, "; set `size` with TDM_END_OF");
  }
}

const void* FindLoaded(std::string_view interface, int version, std::string_view name) {
  Table& table = TheTable();
  const std::shared_lock lock(table.mutex);
  const auto found = table.by_key.find(Key(interface, version, name));
  return found == table.by_key.end() ? nullptr : found->second->entry;
}

const void* FindOrLoad(std::string_view interface, int version, std::string_view name) {
  if (const void* entry = FindLoaded(interface, version, name)) return entry;
  if (interface != TDM_INTERFACE_DEVICE && interface != TDM_INTERFACE_COMMUNICATOR &&
      interface != TDM_INTERFACE_IMPORTER) {
    return nullptr;
  }
  LoadOnDemand(std::string(name));
  return FindLoaded(interface, version, name);
}

}  // namespace

void Register(const std::vector<Registration>& registrations) {
  Table& table = TheTable();
  const std::unique_lock lock(table.mutex);
  absl::flat_hash_map<Key, const Registration*> batch;
  for (const Registration& registration : registrations) {
    CheckSize(registration);
    const auto known = table.by_key.find(KeyOf(registration));
    if (known != table.by_key.end() || !batch.emplace(KeyOf(registration), &registration).second) {
      Fail(Code::kAlreadyExists, "the ", registration.interface, " '", registration.name,
           "' is registered twice: first by ", known != table.by_key.end() ? known->second->file : "this same plugin",
           "; rename one of them");
    }
  }
  for (const Registration& registration : registrations) {
    const Registration& kept = table.ordered.emplace_back(registration);
    table.by_key.emplace(KeyOf(kept), &kept);
  }
}

const void* FindRegistered(std::string_view interface, int version, std::string_view name) {
  try {
    return FindOrLoad(interface, version, name);
  } catch (const Error&) {
    return nullptr;
  }
}

const void* GetRegistered(std::string_view interface, int version, std::string_view name) {
  if (const void* entry = FindOrLoad(interface, version, name)) return entry;
  std::vector<std::string> names;
  for (const Registration& registration : Registrations(interface)) names.push_back(registration.name);
  Fail(Code::kNotFound, "no ", interface, " is called '", name, "'", Suggest(name, names),
       " (if a plugin provides it, load that with --plugin or TANDEM_PLUGIN_PATH)");
}

std::vector<Registration> AllRegistrations() {
  Table& table = TheTable();
  const std::shared_lock lock(table.mutex);
  return {table.ordered.begin(), table.ordered.end()};
}

int64_t RegistrationCount() {
  Table& table = TheTable();
  const std::shared_lock lock(table.mutex);
  return std::ssize(table.ordered);
}

std::vector<Registration> Registrations(std::string_view interface) {
  Table& table = TheTable();
  const std::shared_lock lock(table.mutex);
  std::vector<Registration> matching;
  for (const Registration& registration : table.ordered) {
    if (registration.interface == interface && registration.version == 1) matching.push_back(registration);
  }
  return matching;
}

}  // namespace tandem::core
