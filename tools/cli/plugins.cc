// `tandem plugins`.
#include <cstdio>
#include <map>

#include "io/json.h"
#include "tandem/embed.h"
#include "tandem/plugin.h"
#include "tools/cli/commands.h"

namespace tandem::cli {
namespace {

template <class Entry>
const Entry* As(const EntryInfo& info, const char* interface) {
  return info.interface == interface && info.version == 1 ? FindEntry<Entry>(interface, info.name) : nullptr;
}

template <class Entry>
void AddSummary(const Entry* entry, Attrs& fields) {
  if (entry != nullptr && entry->summary != nullptr) fields.set("summary", entry->summary);
}

template <class Entry>
void AddOptions(const Entry* entry, Attrs& fields) {
  if (entry == nullptr) return;
  AddSummary(entry, fields);
  std::vector<Attrs> options;
  for (int i = 0; i < entry->option_count; ++i) {
    const TdmOption& option = entry->options[i];
    options.push_back({{"name", option.name}, {"default", Attr::FromC(option.default_value)}, {"help", option.help}});
  }
  fields.set("options", options);
}

std::string NameOf(int32_t value, const std::vector<std::string>& names) {
  return value >= 0 && value < std::ssize(names) ? names[value] : "unknown";
}

std::vector<std::string> NameList(const char* const* list) {
  std::vector<std::string> names;
  for (; list != nullptr && *list != nullptr; ++list) names.emplace_back(*list);
  return names;
}

// "" for anything but a pass.
std::string DeclarationLine(const Attrs& fields) {
  if (!fields.has("stage")) return "";
  std::string line = Str("    stage ", fields.get<std::string>("stage"), "; ", fields.get<std::string>("kind"), "; ",
                         fields.get<std::string>("numerics"));
  for (const char* relation : {"after", "before", "excludes", "recommended_for"}) {
    const auto names = fields.get<std::vector<std::string>>(relation);
    if (!names.empty()) line += Str("; ", relation, " ", names);
  }
  return line + "\n";
}

// One that needs a missing driver or library must not keep the others from being listed.
void LoadOnDemandPlugins() {
  for (const auto& [name, paths] : ListOnDemandPlugins()) {
    try {
      for (const std::string& path : paths.As<std::vector<std::string>>()) LoadPlugin(path);
    } catch (const Error& error) {
      std::fprintf(stderr, "warning: '%s' is not available here: %s\n", name.c_str(), error.what());
    }
  }
}

Attrs Describe(const EntryInfo& info) {
  Attrs fields{{"name", info.name}, {"file", info.file}, {"version", info.version}};
  AddSummary(As<TdmOpDefinition>(info, TDM_INTERFACE_OP), fields);
  AddSummary(As<TdmDevice>(info, TDM_INTERFACE_DEVICE), fields);
  AddSummary(As<TdmCommunicator>(info, TDM_INTERFACE_COMMUNICATOR), fields);
  AddSummary(As<TdmImporter>(info, TDM_INTERFACE_IMPORTER), fields);
  AddOptions(As<TdmModel>(info, TDM_INTERFACE_MODEL), fields);
  if (const auto* pass = As<TdmPass>(info, TDM_INTERFACE_PASS)) {
    AddOptions(pass, fields);
    fields.set("stage", pass->stage);
    fields.set("required", pass->required != 0);
    fields.set("kind", NameOf(pass->kind, {"computation", "communication", "parallel", "fusion"}));
    fields.set("numerics", NameOf(pass->numerics, {"exact", "reassociates", "lowers precision", "approximates"}));
    fields.set("after", NameList(pass->after));
    fields.set("before", NameList(pass->before));
    fields.set("excludes", NameList(pass->excludes));
    fields.set("recommended_for", NameList(pass->recommended_for));
  }
  return fields;
}

std::string Plural(const std::string& interface) { return interface + (interface.ends_with('s') ? "es" : "s"); }

// Entries that describe themselves get lines of their own; the others are listed together.
std::string ListByFile(const std::vector<EntryInfo>& entries) {
  std::string text;
  for (size_t first = 0, end = 0; first < entries.size(); first = end) {
    text += entries[first].file + "\n";
    std::map<std::string, std::string> names;
    for (; end < entries.size() && entries[end].file == entries[first].file; ++end) {
      const EntryInfo& info = entries[end];
      const Attrs fields = Describe(info);
      if (!fields.has("summary") || info.interface == TDM_INTERFACE_OP) {
        names[Plural(info.interface)] += " " + info.name;
        continue;
      }
      text += Str("  ", info.interface, " ", info.name, fields.get("required", false) ? " (always runs)" : "", ": ",
                  fields.get<std::string>("summary"), "\n", DeclarationLine(fields));
      for (const Attrs& option : fields.get<std::vector<Attrs>>("options", {})) {
        text += Str("    ", option.get<std::string>("name"), "=", io::ToJson(option.attr("default")), "  ",
                    option.get<std::string>("help"), "\n");
      }
    }
    for (const auto& [kind, list] : names) text += Str("  ", kind, ":", list, "\n");
  }
  return text;
}

}  // namespace

int PluginsCommand(const Arguments& arguments) {
  for (const std::string& plugin : arguments.options.plugins) LoadPlugin(plugin);
  LoadOnDemandPlugins();
  const std::vector<EntryInfo> entries = ListEntries();
  if (arguments.json.empty()) {
    Print(ListByFile(entries));
    return kExitSuccess;
  }
  std::map<std::string, std::vector<Attrs>> by_kind = {{"passes", {}}, {"ops", {}}, {"onnx_ops", {}}};
  for (const EntryInfo& info : entries) by_kind[Plural(info.interface)].push_back(Describe(info));
  Attrs results;
  for (const auto& [kind, list] : by_kind) results.set(kind, list);
  WriteJson(arguments, results);
  return kExitSuccess;
}

}  // namespace tandem::cli
