// A plugin's entry point, and the registry.
#ifndef TANDEM_PLUGIN_H_
#define TANDEM_PLUGIN_H_

#include <string>
#include <utility>
#include <vector>

#include "tandem/attr.h"

namespace tandem {

// What a plugin registers becomes visible only if its whole init succeeds.
class Registrar {
 public:
  explicit Registrar(TdmRegistrar* raw) : raw_(raw) {}

  // `entry` is the C struct of that interface. It is copied.
  template <class Entry>
  void Add(const char* interface, const std::string& name, const Entry& entry, int version = 1) {
    ThrowIfError(Api().registry_add(raw_, interface, version, name.c_str(), Keep(entry)));
  }

  // Keeps something that an entry points to for the rest of the process, as plugins are never unloaded.
  template <class T>
  T* Keep(T value) {
    auto* box = new internal::Box<T>(std::move(value));
    Kept().push_back(box);
    return &box->value;
  }

 private:
  static std::vector<internal::Counted*>& Kept() {
    static auto* kept = new std::vector<internal::Counted*>;
    return *kept;
  }

  TdmRegistrar* raw_;
};

// Null if nothing is registered under that name.
template <class Entry>
const Entry* FindEntry(const char* interface, std::string_view name, int version = 1) {
  return static_cast<const Entry*>(Api().registry_find(interface, version, std::string(name).c_str()));
}

// Throws NotFound, with the nearest names, if nothing is registered under that name.
template <class Entry>
const Entry& GetEntry(const char* interface, std::string_view name, int version = 1) {
  const void* entry = nullptr;
  ThrowIfError(Api().registry_get(interface, version, std::string(name).c_str(), &entry));
  return *static_cast<const Entry*>(entry);
}

struct EntryInfo {
  std::string interface;
  int version;
  std::string name;
  std::string file;
};

// In the order of registration.
inline std::vector<EntryInfo> ListEntries() {
  TdmAttr list{};
  ThrowIfError(Api().registry_list(&list));
  std::vector<EntryInfo> entries;
  for (const Attrs& entry : Attr::Adopt(list).As<std::vector<Attrs>>()) {
    entries.push_back({entry.get<std::string>("interface"), entry.get<int>("version"), entry.get<std::string>("name"),
                       entry.get<std::string>("file")});
  }
  return entries;
}

// From the name of a device, communicator or importer to the list of plugin files that load when it is first looked up.
inline Attrs ListOnDemandPlugins() {
  TdmAttr files{};
  ThrowIfError(Api().plugin_list_on_demand(&files));
  return Attr::Adopt(files).AsDict();
}

// An option of a pass or model. The default fixes its type: bool, integer, float or string.
struct Option {
  std::string name;
  Attr default_value;
  std::string help;
};

namespace internal {

inline const TdmOption* KeepOptions(Registrar& registrar, const std::vector<Option>& options) {
  std::vector<TdmOption> raw;
  for (const Option& option : *registrar.Keep(options)) {
    raw.push_back({option.name.c_str(), option.help.c_str(), option.default_value.c()});
  }
  return registrar.Keep(std::move(raw))->data();
}

template <void (*kInit)(Registrar&)>
const TdmPluginDefinition* DefinePlugin() {
  static const TdmPluginDefinition definition = {
      TDM_END_OF(TdmPluginDefinition, init), TDM_ABI_VERSION, [](const TdmApi* api, TdmRegistrar* raw) {
        api_table = api;
        return CatchErrors([&] {
          if (api->size < TDM_END_OF(TdmApi, executor_take_profile)) {
            Fail(Code::kFailedPrecondition, "the plugin was built against a newer Tandem; upgrade, or rebuild it");
          }
          Registrar registrar(raw);
          kInit(registrar);
        });
      }};
  return &definition;
}

}  // namespace internal
}  // namespace tandem

// Defines the plugin's init function, once per shared object and outside any namespace:
//
//   TANDEM_PLUGIN(registrar) { tandem::AddPass(registrar, ...); }
#define TANDEM_PLUGIN(registrar)                                 \
  static void TandemPluginInit(::tandem::Registrar&);            \
  extern "C" const TdmPluginDefinition* TandemPlugin() {         \
    return ::tandem::internal::DefinePlugin<TandemPluginInit>(); \
  }                                                              \
  static void TandemPluginInit([[maybe_unused]] ::tandem::Registrar& registrar)  // NOLINT(bugprone-macro-parentheses)

#endif  // TANDEM_PLUGIN_H_
