#include "testing/harness/compare.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/str_format.h"
#include "testing/files/tensor_file.h"

namespace tandem::harness {
namespace {

std::map<std::string, const Shard*> ByName(const std::vector<Shard>& shards) {
  std::map<std::string, const Shard*> by_name;
  for (const Shard& shard : shards) by_name[shard.name] = &shard;
  return by_name;
}

Shape IndexOf(int64_t position, const Shape& shape) {
  Shape index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) index[axis] = position % shape[axis];
  return index;
}

// With enough digits to tell any two values of the type apart.
std::string Spell(const Tensor& tensor, int64_t position) {
  const int digits = !IsFloat(tensor.dtype()) ? 20 : tensor.dtype() == DType::kF64 ? 17 : 9;
  return absl::StrFormat("%.*g", digits, files::ExactAt(tensor, position));
}

}  // namespace

std::optional<std::string> Comparer::CompareValues(const Tensor& off, const Tensor& on) {
  bit_exact_ = bit_exact_ && off == on;
  const int64_t count = off.elements();
  elements_ += count;
  int64_t differing = 0;
  int64_t worst = 0;
  long double worst_excess = 0;
  for (int64_t i = 0; i < count; ++i) {
    const long double a = files::ExactAt(off, i);
    const long double b = files::ExactAt(on, i);
    if (a == b || (tolerance_.equal_nan && std::isnan(a) && std::isnan(b))) continue;
    const bool finite = std::isfinite(a) && std::isfinite(b);
    const long double excess = finite ? std::abs(a - b) - (tolerance_.atol + tolerance_.rtol * std::abs(b)) : INFINITY;
    if (finite) largest_difference_ = std::max(largest_difference_, static_cast<double>(std::abs(a - b)));
    if (excess <= 0) continue;
    ++differing;
    if (excess <= worst_excess) continue;
    worst = i;
    worst_excess = excess;
  }
  if (differing == 0) return std::nullopt;
  const bool both_nan = std::isnan(off.at(worst)) && std::isnan(on.at(worst));
  return Str(differing, " of ", count, " elements differ; the worst is at ", IndexOf(worst, off.shape()), ": ",
             Spell(off, worst), " without the passes, ", Spell(on, worst), " with them",
             both_nan ? " (NaN equals nothing unless equal_nan is set)"
                      : Str(" (rtol ", tolerance_.rtol, ", atol ", tolerance_.atol, ")"));
}

std::optional<Mismatch> Comparer::Compare(const std::vector<Shard>& off, const std::vector<Shard>& on) {
  const auto off_by_name = ByName(off);
  const auto on_by_name = ByName(on);
  const std::string counts = Str(" (", off.size(), " outputs without the passes, ", on.size(), " with them)");
  for (const Shard& shard : on) {
    if (!off_by_name.contains(shard.name)) return Mismatch{shard.name, "it is there only with the passes" + counts};
  }
  for (const Shard& shard : off) {
    if (!on_by_name.contains(shard.name)) return Mismatch{shard.name, "it is absent with the passes" + counts};
    const Shard& other = *on_by_name.at(shard.name);
    if (shard.tensor.type() != other.tensor.type()) {
      return Mismatch{shard.name, Str("its type is ", shard.tensor.type(), " without the passes, ", other.tensor.type(),
                                      " with them")};
    }
    if (shard.global_shape != other.global_shape || shard.offsets != other.offsets) {
      return Mismatch{shard.name,
                      Str("it is the part at ", shard.offsets, " of ", shard.global_shape, " without the passes, at ",
                          other.offsets, " of ", other.global_shape, " with them")};
    }
  }
  for (const Shard& shard : off) {
    if (auto description = CompareValues(shard.tensor, on_by_name.at(shard.name)->tensor)) {
      return Mismatch{shard.name, std::move(*description)};
    }
  }
  return std::nullopt;
}

}  // namespace tandem::harness
