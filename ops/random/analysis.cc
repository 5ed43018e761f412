#include "ops/random/analysis.h"

#include <cmath>
#include <numeric>

#include "ops/common/checks.h"
#include "ops/common/convert.h"

namespace tandem {
namespace {

double Rounded(double value, DType dtype) {
  alignas(8) char element[8];
  Conversion(DType::kF64, dtype)(&value, element, 1);
  Conversion(dtype, DType::kF64)(element, &value, 1);
  return value;
}

// A number just under `high` that does not round up to it; `low` if there is none above that.
double CeilingBelow(double low, double high, DType dtype) {
  const double excluded = Rounded(high, dtype);
  for (double gap = high - std::nextafter(high, low); gap < high - low; gap *= 2) {
    if (Rounded(high - gap, dtype) < excluded) return high - gap;
  }
  return low;
}

}  // namespace

Distribution UniformAttributes(Op op) {
  const auto low = op.get<double>("low", 0);
  const auto high = op.get<double>("high", 1);
  Require(low <= high && std::isfinite(high - low), "'low' is ", low, " and 'high' is ", high,
          ", but they must be finite and in order");
  return {low, high - low};
}

Distribution NormalAttributes(Op op) {
  const Distribution normal{op.get<double>("mean", 0), op.get<double>("stddev", 1)};
  Require(std::isfinite(normal.offset) && std::isfinite(normal.spread) && normal.spread >= 0, "'mean' is ",
          normal.offset, " and 'stddev' is ", normal.spread, ", but they must be finite, and 'stddev' not negative");
  return normal;
}

DropoutRate DropoutAttributes(Op op) {
  const auto rate = op.get<double>("rate");
  Require(rate >= 0 && rate <= 1, "'rate' is ", rate, ", but it must be from 0 to 1");
  return {static_cast<float>(rate), rate == 1 ? 0 : 1 / (1 - rate)};
}

double UniformCeiling(Op op) {
  return CeilingBelow(UniformAttributes(op).offset, op.get<double>("high", 1), op.result().dtype());
}

SequencePlace PlaceInSequence(Op op) {
  const Shape shape = op.result().shape();
  const ShardPosition position = PositionAttributes(op, shape);
  const Shape strides = DenseStrides(position.global_shape);
  return {RowWalk(shape, {strides, DenseStrides(shape)}),
          std::inner_product(strides.begin(), strides.end(), position.offsets.begin(), int64_t{0})};
}

}  // namespace tandem
