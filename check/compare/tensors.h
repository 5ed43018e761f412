// One rank's named tensors, and the arithmetic that verdicts need of them.
#ifndef CHECK_COMPARE_TENSORS_H_
#define CHECK_COMPARE_TENSORS_H_

#include <map>
#include <set>
#include <string>

#include "check/model/shard.h"
#include "io/file.h"
#include "tandem/check.h"

namespace tandem::harness::compare {

// A key is the name of a feed or an output, or a VariableKey.
using Tensors = std::map<std::string, Shard>;
using Keys = std::set<std::string>;

std::string VariableKey(const std::string& variable);
bool IsVariable(const std::string& key);
// The name that the model uses.
std::string NameOf(const std::string& key);

// Where a shard lies in its whole.
struct Box {
  Shape offsets;
  Shape shape;
  Shape whole;

  friend auto operator<=>(const Box&, const Box&) = default;
};
using Boxes = std::map<std::string, Box>;

Box BoxOf(const Shard& shard);
Boxes BoxesOf(const Tensors& tensors);

// The entries whose keys are among `keys`.
template <class Map>
Map Only(Map map, const Keys& keys) {
  std::erase_if(map, [&](const auto& entry) { return !keys.contains(entry.first); });
  return map;
}
template <class Map>
Keys KeysOf(const Map& map) {
  Keys keys;
  for (const auto& entry : map) keys.insert(keys.end(), entry.first);
  return keys;
}
Keys Except(Keys keys, const Keys& others);
int64_t BytesOf(const Tensors& tensors);
// Merges two sets of tensors. Where they share a key, `over` wins.
Tensors Overlay(const Tensors& under, Tensors over);

// Half the distance from 1 to the next number of the type, or 0 for an integer.
double UnitRoundoff(DType dtype);
// Whether the type is a floating-point one of 16 bits.
inline bool IsNarrow(DType dtype) { return UnitRoundoff(dtype) > UnitRoundoff(DType::kF32); }
// Whether the number has no more significant bits than that.
bool HasAtMostBits(double number, int bits);
// Widens the bound of a small tensor, whose noise is a sample of few terms and may be low by chance.
double SmallSampleFactor(int64_t elements);

// Whether types and bits are equal, except that any NaN equals any other.
bool Identical(const Tensor& a, const Tensor& b);
bool HasNan(const Tensor& tensor);
bool AllFinite(const Tensor& tensor);
// Whether `b` has the NaNs and infinities of `a`.
bool KeepsNonFinite(const Tensor& a, const Tensor& b);

// The least and the greatest of the elements and 0.
std::pair<double, double> RangeOf(const Tensor& tensor);
// The L2 norm of the finite elements.
double Norm(const Tensor& tensor);
// A distance leaves out the `count` largest of its terms that are no larger than `size`.
struct Outliers {
  int64_t count;
  double size;
};
// The L2 norm of a - b, without the places where `mask` is not finite, and without the outliers. It
// is infinite if only one of the two is finite somewhere. Element types may differ.
double Distance(const Tensor& a, const Tensor& b, const Tensor& mask, Outliers outliers = {});

// The same distance, as a sample of rounding. One that overflows where the exact run does not counts as no noise.
double Noise(const Tensor& sample, const Tensor& exact);
// The L2 norm of what is left of the finite errors, once each has been allowed `relative` of its exact value.
double DistanceBeyondRounding(const Tensor& sample, const Tensor& exact, double relative);

// What an L2 norm does not tell about the finite errors of a tensor.
struct ErrorProfile {
  // A trend that all errors share, relative to the exact values, and how large chance alone would make it.
  struct Trend {
    double size = 0;
    double deviation = 0;
  };
  // The largest error, once each has been allowed `relative` of its exact value.
  double largest = 0;
  // A slope is an error in proportion to the value, as from a wrong factor or from truncation. An offset has one sign.
  Trend slope;
  Trend offset;
};
ErrorProfile ProfileOfErrors(const Tensor& sample, const Tensor& exact, double relative);

struct Differences {
  int64_t count = 0;
  // The row-major position of the largest difference.
  int64_t worst = 0;
};
Differences FindDifferences(const Tensor& a, const Tensor& b);

// The elements that are out of tolerance. The error and the bound are those of the element that is nearest to its
// bound, or furthest over it.
struct FixedComparison : Differences {
  double error = 0;
  double bound = 0;
};
FixedComparison CompareWithin(const Tensor& reference, const Tensor& tested, const Tolerance& tolerance);

// Converts between floating-point types.
Tensor Converted(const Tensor& tensor, DType dtype);
// Moves each fraction by up to `relative`. The amount depends on the element's value and on `draw` alone, so copies of
// a number stay equal wherever they lie.
Tensor Jittered(const Tensor& tensor, double relative, int draw, bool spares_round_numbers = false);

}  // namespace tandem::harness::compare

#endif  // CHECK_COMPARE_TENSORS_H_
