#include "core/base/suggest.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace tandem::core {
namespace {

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == b[j - 1] ? 0 : 1)});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

std::string Quoted(const std::vector<std::string>& names, const char* separator) {
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "'" : separator + std::string("'")) + name + "'";
  return text;
}

}  // namespace

std::string Suggest(std::string_view name, const std::vector<std::string>& known) {
  constexpr size_t kLongestCompared = 200;
  constexpr size_t kMostSuggested = 3;
  constexpr size_t kMostListed = 12;
  size_t best = std::max<size_t>(2, name.size() / 3);
  std::vector<std::string> nearest;
  for (const std::string& candidate : known) {
    if (std::max(name.size(), candidate.size()) > kLongestCompared) continue;
    const size_t distance = EditDistance(name, candidate);
    if (distance > best) continue;
    if (distance < std::exchange(best, distance)) nearest.clear();
    if (nearest.size() < kMostSuggested) nearest.push_back(candidate);
  }
  if (!nearest.empty()) return "; did you mean " + Quoted(nearest, " or ") + "?";
  if (!known.empty() && known.size() <= kMostListed) return "; choose from " + Quoted(known, ", ");
  return "";
}

}  // namespace tandem::core
