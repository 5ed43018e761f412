// Writes docs/reference from what `tandem plugins` says is registered. Run it with `tools/bazel run`.
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "io/file.h"
#include "io/json.h"

namespace tandem::docs {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

std::string Text(const Attrs& entry, const char* field) { return entry.get<std::string>(field); }
std::string Quoted(const std::string& text) { return "`" + text + "`"; }
std::string Prose(const std::string& text) { return absl::StrReplaceAll(text, {{"|", "\\|"}, {"*", "\\*"}}); }
std::string Row(const Names& cells) { return "| " + absl::StrJoin(cells, " | ") + " |\n"; }
std::string Head(const Names& cells) { return "\n" + Row(cells) + Row(Names(cells.size(), "---")); }

std::string QuotedList(const Names& names, const char* separator = ", ") {
  return absl::StrJoin(names, separator, [](std::string* out, const std::string& name) { *out += Quoted(name); });
}

std::string Title(const char* title, const char* introduction) {
  return Str(
      "# ", title, "\n\n", introduction,
      "\n\nThis page is written from the registry by `tools/bazel run //testing/docs:refresh`. Do not edit it.\n");
}

// By name, so that the order in which plugins load does not show.
using Entries = std::map<std::string, Attrs>;

Entries EntriesOf(const Attrs& registry, const char* kind) {
  Entries entries;
  for (const Attrs& entry : registry.get<std::vector<Attrs>>(kind)) entries[Text(entry, "name")] = entry;
  return entries;
}

std::string OptionTable(const Attrs& entry) {
  std::string rows;
  for (const Attrs& option : entry.get<std::vector<Attrs>>("options")) {
    rows +=
        Row({Quoted(Text(option, "name")), Quoted(io::ToJson(option.attr("default"))), Prose(Text(option, "help"))});
  }
  return rows.empty() ? "" : Head({"Option", "Default", "Meaning"}) + rows;
}

std::string OpPage(const Attrs& registry) {
  const std::vector<std::pair<std::string, Entries>> parts = {{"gradient", EntriesOf(registry, "gradients")},
                                                              {"decomposition", EntriesOf(registry, "decompositions")},
                                                              {"sharding rule", EntriesOf(registry, "sharding_rules")}};
  const Entries kernels = EntriesOf(registry, "kernels");
  std::map<std::string, std::string> rows_by_plugin;
  for (const Attrs& op : registry.get<std::vector<Attrs>>("ops")) {
    const std::string name = Text(op, "name");
    Names has;
    if (kernels.contains("cpu:" + name)) has.emplace_back("CPU kernel");
    for (const auto& [part, entries] : parts) {
      if (entries.contains(name)) has.push_back(part);
    }
    rows_by_plugin[fs::path(Text(op, "file")).stem()] +=
        Row({Quoted(name), Prose(Text(op, "summary")), absl::StrJoin(has, ", ")});
  }
  std::string page =
      Title("Op reference",
            "The standard ops, by plugin, with the [parts](../writing-an-op.md#the-parts) that each has.\n"
            "Operands, attributes and edge cases are in [Basic ops](../ops.md), [Neural networks](../nn.md)\n"
            "and [Communication](../communication.md).");
  for (const auto& [plugin, rows] : rows_by_plugin) {
    page += Str("\n## ", Quoted(plugin), "\n", Head({"Op", "What it gives", "Has"}), rows);
  }
  return page;
}

std::string PassPage(const Attrs& registry) {
  std::string chosen = Head({"Pass", "Stage", "Kind", "Numerics", "In `-O` on", "What it does"});
  std::string required = Head({"Pass", "Stage", "What it does"});
  std::string details;
  for (const auto& [name, pass] : EntriesOf(registry, "passes")) {
    const std::string summary = Prose(Text(pass, "summary"));
    if (pass.get<bool>("required")) {
      required += Row({Quoted(name), Text(pass, "stage"), summary});
    } else {
      chosen += Row({Quoted(name), Text(pass, "stage"), Text(pass, "kind"), Text(pass, "numerics"),
                     absl::StrJoin(pass.get<Names>("recommended_for"), ", "), summary});
    }
    std::string detail;
    for (const auto& [field, words] : {std::pair{"after", "must follow"}, std::pair{"before", "must precede"},
                                       std::pair{"excludes", "cannot run with"}}) {
      const auto others = pass.get<Names>(field);
      if (!others.empty()) detail += Str("\nIt ", words, " ", QuotedList(others), ".\n");
    }
    detail += OptionTable(pass);
    if (!detail.empty()) details += Str("\n### ", Quoted(name), "\n", detail);
  }
  return Str(
      Title(
          "Pass reference",
          "The standard passes, as they declare themselves. A pass may [report other numerics](../passes.md#numerics)\n"
          "when it is applied."),
      "\n## Passes to choose from\n", chosen, "\n## Passes that always run\n", required, "\n## Options and order\n",
      details);
}

std::string ModelPage(const Attrs& registry) {
  std::string page = Title("Model reference", "The options of [the zoo's models](../nn.md#the-zoo).");
  for (const auto& [name, model] : EntriesOf(registry, "models")) {
    page += Str("\n## ", Quoted(name), "\n\n", Prose(Text(model, "summary")), "\n", OptionTable(model));
  }
  return page;
}

std::string ImporterPage(const Entries& ops, const char* title, const char* introduction) {
  std::map<char, Names> by_letter;
  for (const auto& [name, op] : ops) by_letter[name[0]].push_back(name);
  std::string page = Title(title, introduction);
  page += Str("\nThere are ", ops.size(), ":\n\n");
  for (const auto& [letter, names] : by_letter) page += Str("- ", QuotedList(names, " "), "\n");
  return page;
}

void Refresh() {
  const char* checkout = std::getenv("BUILD_WORKSPACE_DIRECTORY");
  Require(checkout != nullptr, "run this with: tools/bazel run //testing/docs:refresh");
  const fs::path folder = fs::path(checkout) / "docs/reference";
  fs::create_directories(folder);

  const std::string listing = folder / "registry.json";
  setenv("LISTING", listing.c_str(), /*replace=*/1);
  unsetenv("TANDEM_PLUGIN_PATH");
  Require(std::system("./tandem plugins --json \"$LISTING\"") == 0, "`tandem plugins` failed");
  const Attrs registry = io::FromJson(io::FileBytes(listing).bytes()).AsDict();
  fs::remove(listing);

  io::WriteFile(folder / "ops.md", {OpPage(registry)});
  io::WriteFile(folder / "passes.md", {PassPage(registry)});
  io::WriteFile(folder / "models.md", {ModelPage(registry)});
  io::WriteFile(folder / "onnx-ops.md", {ImporterPage(EntriesOf(registry, "onnx_ops"), "ONNX op reference",
                                                      "The op types that [the importer](../onnx.md#ops) reads.")});
  io::WriteFile(folder / "paddle-ops.md",
                {ImporterPage(EntriesOf(registry, "paddle_ops"), "Paddle op reference",
                              "The ops that [the importer](../paddle.md#ops) reads, without the prefix `pd_op.`.")});
}

}  // namespace
}  // namespace tandem::docs

int main() {
  try {
    tandem::docs::Refresh();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
