#include "check/model/options.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace tandem::harness {

std::optional<Mesh> MeshOf(const LaunchOptions& options) {
  Require(options.ranks >= 0, "the number of ranks must be positive");
  if (options.mesh.empty())
    return options.ranks == 0 ? std::optional<Mesh>() : Mesh::Of("mesh", {{"dp", options.ranks}});
  std::vector<std::pair<std::string, int64_t>> axes;
  for (const std::string_view item : absl::StrSplit(options.mesh, ',', absl::SkipWhitespace())) {
    const std::pair<std::string_view, std::string_view> parts = absl::StrSplit(item, absl::MaxSplits('=', 1));
    const std::string name(absl::StripAsciiWhitespace(parts.first));
    int64_t size = 0;
    Require(
        !name.empty() && name != "_" && name.find('+') == std::string::npos && absl::SimpleAtoi(parts.second, &size),
        "a mesh is a list of AXIS=SIZE, such as dp=2,tp=2, not '", options.mesh, "'");
    for (const auto& axis : axes) Require(axis.first != name, "the mesh has two axes called '", name, "'");
    axes.emplace_back(name, size);
  }
  Mesh mesh = Mesh::Of("mesh", axes);
  Require(options.ranks == 0 || options.ranks == std::ssize(mesh.ranks), "the mesh ", options.mesh, " has ",
          mesh.ranks.size(), " ranks, not ", options.ranks);
  return mesh;
}

std::pair<std::string, std::string> SplitSpec(const std::string& spec) {
  return absl::StrSplit(spec, absl::MaxSplits(':', 1));
}

std::string ForRank(const std::string& path, int rank) { return absl::StrReplaceAll(path, {{"{rank}", Str(rank)}}); }

}  // namespace tandem::harness
