// `tandem new-pass`, which copies the files of project/.
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "check/launch/context.h"
#include "check/report/verdict_text.h"
#include "io/file.h"
#include "tandem/plugin.h"
#include "tools/cli/commands.h"

namespace tandem::cli {
namespace {

namespace fs = std::filesystem;

struct ProjectFile {
  std::string_view name;
  std::string_view text;
};

constexpr ProjectFile kProject[] = {
#include "tools/cli/project.inc"
};
constexpr std::string_view kNamePlaceholder = "my_pass";
constexpr std::string_view kUrlPlaceholder = "PUT_THE_GIT_URL_OF_TANDEM_IN_WORKSPACE";

bool HasOnly(std::string_view text, std::string_view punctuation) {
  return std::ranges::all_of(
      text, [&](char c) { return absl::ascii_isalnum(c) || punctuation.find(c) != std::string_view::npos; });
}

// The name goes unquoted into file names, C++, CMake, Bazel and `--pass`.
void RequireUsableName(const std::string& name) {
  constexpr size_t kLongest = 100;
  Require(name.find('/') == std::string::npos, "'", name, "' is a path; go to its parent folder, and give only a name");
  Require(!name.empty() && name.size() <= kLongest && absl::ascii_isalpha(name[0]) && HasOnly(name, "_.-"), "'", name,
          "' cannot name a pass: start with a letter, and use at most ", kLongest,
          " letters, digits, '_', '.' and '-', as in acme.fuse");
  const std::string remedy = Str("; choose another name, such as acme.", name);
  for (const ProjectFile& file : kProject) Require(file.name != name, "the project has a file called ", name, remedy);
  for (const EntryInfo& entry : ListEntries()) {
    Require(entry.interface != TDM_INTERFACE_PASS || entry.name != name, "there is a pass called '", name,
            "' already, in ", entry.file, remedy);
  }
  // Plugins that load together need different file names.
  for (const EntryInfo& entry : ListEntries()) {
    Require(fs::path(entry.file).stem() != name, "there is a plugin called '", name, "' already: ", entry.file, remedy);
  }
}

// Whole or not at all, and never over anything.
void WriteProject(const std::string& name, const std::string& git_url) {
  if (mkdir(name.c_str(), 0777) != 0) {
    const int number = errno;
    Require(number != EEXIST, "'", name, "' exists already; choose another name, or move it away");
    Fail(Code::kInvalidArgument, "cannot make the folder ", name, ": ", std::strerror(number));
  }
  absl::Cleanup remover = [&] {
    std::error_code ignored;
    fs::remove_all(name, ignored);
  };
  const std::string url = absl::StrReplaceAll(git_url, {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}});
  const auto filled = [&](std::string_view text) {
    return absl::StrReplaceAll(text,
                               {{kNamePlaceholder, name}, {kUrlPlaceholder, url.empty() ? kUrlPlaceholder : url}});
  };
  for (const ProjectFile& file : kProject) io::WriteFile(name + "/" + filled(file.name), {filled(file.text)});
  std::move(remover).Cancel();
}

// Bazel runs git in a folder of its own, where a relative path would mean nothing.
std::string AbsoluteIfLocal(const std::string& git_url) {
  std::error_code ignored;
  return fs::is_directory(git_url, ignored) ? fs::absolute(git_url).lexically_normal().string() : git_url;
}

// In an installation, or else in Bazel's outputs.
std::string IncludeFolder() {
  const fs::path folder = fs::path(harness::ThisProgram().arguments[0]).parent_path();
  const fs::path built = folder / "installed/include";
  return fs::is_directory(built) ? built : folder.parent_path() / "include";
}

}  // namespace

int NewPassCommand(const Arguments& arguments) {
  const std::string& name = arguments.folder;
  RequireUsableName(name);
  WriteProject(name, AbsoluteIfLocal(arguments.git_url));
  const std::string stem = name + "/" + name;
  Print(Str("Wrote the pass ", stem, ".cc and its tests. Build it, and get a verdict:\n\n",
            "  c++ -std=c++17 -shared -fPIC -I ", harness::ShellWord(IncludeFolder()), " ", stem, ".cc -o ", stem,
            ".so\n  ", harness::ShellWord(arguments.program), " check gpt:size=tiny --ranks 2 --plugin ", stem,
            ".so --pass ", name, "\n\n", name, "/README.md shows how to build and test it with CMake or Bazel.\n"));
  if (name.find('.') == std::string::npos) {
    Print(Str("Before you ship it, give it a prefix, as in acme.", name, ": names without a dot belong to Tandem.\n"));
  }
  return kExitSuccess;
}

}  // namespace tandem::cli
