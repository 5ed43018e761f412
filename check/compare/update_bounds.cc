// The bound `optimizer`. A weight is judged by its change, which may be far smaller than the weight.
#include <algorithm>
#include <cmath>

#include "check/compare/error_bounds.h"

namespace tandem::harness::compare {
namespace {

// The bound is this many times the measured noise.
constexpr double kOptimizerBound = 4;
// The least noise of an update, as a share of it. In float32, 1 - 0.999^t is no more accurate.
constexpr double kUpdateNoise = 0x1p-16;
// Each element of a weight may be rounded this many times as it is decayed, updated and stored. What a rare element
// loses beyond that is covered by this share of one more rounding.
constexpr double kRoundingsOfAWeight = 3;
constexpr double kShareOfARounding = 1.0 / 32;

}  // namespace

Points ErrorBounds::MeasureUpdate(ProgramVariants& variants, const Update& update, Tensors& expected) {
  expected = Only(variants.Run(update.inputs), KeysOf(update.actual));
  Points points;
  Keys differing;
  for (const auto& [key, shard] : expected) {
    points[key].test = "optimizer";
    const bool counts = !findings_.is_lenient() || AllFinite(shard.tensor);
    if (counts && !Identical(shard.tensor, update.actual.at(key).tensor)) differing.insert(key);
  }
  if (!variants.Any(!differing.empty())) return points;
  const Tensors wide = CanWiden(variants) ? variants.Run(update.inputs, {Variation::kWide, 0, true}) : expected;
  const Tensors nudged = variants.Run(update.inputs, {Variation::kNudged});
  for (const std::string& key : differing) {
    const Tensor& plain = expected.at(key).tensor;
    const Tensor& exact = wide.at(key).tensor;
    const Tensor& actual = update.actual.at(key).tensor;
    const bool is_weight = update.weights.contains(key);
    const double unit = std::max(UnitRoundoff(plain.dtype()), UnitRoundoff(actual.dtype()));
    const auto distance = [&](const Tensor& sample) {
      return DistanceBeyondRounding(sample, exact, is_weight ? kRoundingsOfAWeight * unit : 0);
    };
    const auto error = [&](const Tensor& sample) {
      if (!IsFloat(plain.dtype())) return Distance(sample, exact, plain);
      return KeepsNonFinite(plain, sample) && std::isfinite(Distance(sample, exact, plain)) ? distance(sample)
                                                                                            : INFINITY;
    };
    // What a lossy update may lose a share of: a weight's change, or the whole of any other state.
    const double size = is_weight ? Noise(update.inputs.at(key).tensor, exact) : Norm(exact);
    const double noise = std::max({(is_weight ? kShareOfARounding : 1) * unit * Norm(exact), distance(plain),
                                   distance(nudged.at(key).tensor), is_weight ? kUpdateNoise * size : 0});
    const double factor = IsFloat(plain.dtype()) ? slack() * kOptimizerBound * SmallSampleFactor(plain.elements()) : 0;
    ErrorPoint& point = points[key];
    point.error = error(actual);
    point.bound = factor * std::max(noise, update.is_narrow ? UnitRoundoff(DType::kBF16) * size : 0);
    if (factor > 0) point.bound += slack() * claim_.approximation * size;
    if (!update.wide.contains(key) || claim_.approximation > 0) continue;
    const ErrorPoint meaning{.error = error(update.wide.at(key).tensor), .bound = factor * noise, .test = "optimizer"};
    if (meaning.share() > point.share()) point = meaning;
  }
  return points;
}

}  // namespace tandem::harness::compare
