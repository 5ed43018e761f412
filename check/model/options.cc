#include "check/model/options.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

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

int CountRankFiles(const std::string& path) {
  int count = 1;
  std::error_code ignored;
  while (IsPerRank(path) && std::filesystem::exists(ForRank(path, count), ignored)) ++count;
  return count;
}

std::optional<Claim> ClaimOf(const Request& request) {
  std::string_view text = request.numerics;
  if (text.empty()) return std::nullopt;
  if (text == "exact") return Claim{Numerics::kExact};
  if (text == "reassociates") return Claim{Numerics::kReassociates};
  if (text == "lowers-precision") return Claim{Numerics::kLowersPrecision};
  double share = 0;
  Require(absl::ConsumePrefix(&text, "approximates=") && absl::SimpleAtod(text, &share) && share > 0 && share < 1,
          "--numerics is exact, reassociates, lowers-precision, or approximates=E with E above 0 and below 1, not '",
          request.numerics, "'");
  return Claim{Numerics::kReassociates, share};
}

bool WantsSituations(const Request& request, const std::string& kind) {
  bool wants = request.situations.empty();
  for (const std::string& name : request.situations) {
    Require(name == "all" || name == "given" || std::ranges::count(kSituationKinds, name) > 0,
            "no situation is called '", name, "'; give all, given, or any of aged, large, edges, thresholds and sizes");
    wants |= name == "all" || name == kind;
  }
  return wants;
}

}  // namespace tandem::harness
