#include "check/compare/error_bounds.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/strings/str_format.h"

namespace tandem::harness::compare {
namespace {

// Each bound is this many times the measured noise.
constexpr double kMeaningBound = 4;
constexpr double kKernelBound = 16;
constexpr double kPrecisionBound = 4;
constexpr double kOptimizerBound = 4;
// A side that uses 16 bits is allowed at least this many times float32's noise.
constexpr double kPrecisionFloor = 0x1p13;
// The least noise, in units of the last place, that is put down to float32 where only that of 16 bits can be measured.
constexpr double kFloat32Units = 32;
// The least noise of an optimizer's step, as a share of the step. In float32, 1 - 0.999^t is no more accurate.
constexpr double kStepNoise = 0x1p-16;
// If the tested results use no more of the bound `kernels` than this, when measured against the reference side's
// float64 run, they are also within half of the bound `meaning`. The tested side then needs no float64 run.
constexpr double kPlainShare = kMeaningBound / 2 / kKernelBound;
// A flipped step is two steps off, and the reference side may not have taken the largest that it can.
constexpr double kMostOutlierSteps = 4;
constexpr int kJitters = 2;
// A program that quantises needs more draws, since its noise is in the rare element that falls into the next step.
constexpr int kJittersOfSteps = 8;
// More samples of the noise can only raise a bound, so they are taken only if this share of one is used.
constexpr double kComfortableShare = 0.25;

// A small tensor's noise is a sample of few terms, and may be low by chance.
double SmallSampleFactor(int64_t elements) {
  return 1 + 16 / std::sqrt(static_cast<double>(std::max<int64_t>(elements, 1)));
}

ErrorPoint Point(double error, double bound, const char* test) {
  return {.error = error, .bound = bound, .test = test};
}

// A sample that overflows where the exact run does not says nothing of rounding, and counts as no noise.
double Noise(const Tensor& sample, const Tensor& exact) {
  const double distance = Distance(sample, exact, sample);
  return std::isfinite(distance) ? distance : 0;
}

// Gives the places where both sides have the same huge number, such as a mask's -1e9. In a norm they would drown the
// rest.
std::vector<int64_t> SharedMaskValues(const Tensor& reference, const Tensor& tested) {
  constexpr double kLeastMaskValue = 1e4;
  constexpr double kLeastRatio = 256;
  std::vector<int64_t> places;
  if (Norm(reference) < kLeastMaskValue) return places;
  const int64_t count = reference.elements();
  double least = kLeastMaskValue;
  for (int64_t i = 0; i < count; ++i) {
    if (reference.at(i) != tested.at(i)) least = std::max(least, kLeastRatio * std::abs(reference.at(i)));
  }
  for (int64_t i = 0; i < count; ++i) {
    if (std::isfinite(reference.at(i)) && std::abs(reference.at(i)) >= least) places.push_back(i);
  }
  return places;
}

Tensor WithZerosAt(const Tensor& tensor, const std::vector<int64_t>& places) {
  if (places.empty()) return tensor;
  Tensor copy = tensor.Block(Shape(tensor.shape().size(), 0), tensor.shape());
  const int64_t size = SizeOf(copy.dtype());
  for (const int64_t place : places) std::memset(static_cast<char*>(copy.raw()) + place * size, 0, size);
  return copy;
}

double LargestStep(const Tensor& before, const Tensor& after) {
  if (before.shape() != after.shape() || after.elements() == 0) return 0;
  const int64_t place = FindDifferences(before, after).worst;
  return std::abs(after.at(place) - before.at(place));
}

bool Quantises(Program program) {
  return std::ranges::any_of(program.ops(), [](Op op) { return op.is("floor"); });
}

}  // namespace

ErrorPoint ExactPoint(const Tensor& reference, const Tensor& tested, bool measures) {
  if (Identical(reference, tested)) return Point(0, 0, "exact");
  return Point(std::max(measures ? Distance(reference, tested, reference) : 0, std::numeric_limits<double>::min()), 0,
               "exact");
}

class ErrorBounds::Measurement {
 public:
  Measurement(ErrorBounds& bounds, const SideResults& reference, const SideResults& tested, const Tensors& weights)
      : bounds_(bounds),
        peers_(bounds.peers_),
        reference_(reference),
        tested_(tested),
        is_wide_(bounds.CanWiden(reference.variants)),
        lowers_(bounds.numerics_ == Numerics::kLowersPrecision) {
    const double unit = UnitRoundoff(NarrowestFloat(reference.variants.program()));
    const bool reference_is_narrow = peers_.Any(unit > UnitRoundoff(DType::kF32));
    reference_is_wide_ = !peers_.Any(unit > UnitRoundoff(DType::kF64));
    precision_floor_ = reference_is_narrow ? kKernelBound / kPrecisionBound : kPrecisionFloor;
    const bool rounds_tested =
        (lowers_ || reference_is_narrow) && peers_.Any(HasRoundedConstants(tested.variants.program()));
    has_rounded_constants_ = lowers_ && rounds_tested;
    narrows_meaning_ =
        reference_is_narrow && !rounds_tested && !peers_.Any(HasRoundedConstants(reference.variants.program()));
    const bool optimizer_has_state = std::ranges::any_of(tested.results, [&](const auto& entry) {
      return IsVariable(entry.first) && IsFloat(entry.second.tensor.dtype()) && !weights.contains(entry.first);
    });
    for (const auto& [key, shard] : tested.results) {
      if (Identical(reference.results.at(key).tensor, shard.tensor)) continue;
      Figures& figures = figures_[key];
      figures.mask_values = SharedMaskValues(reference.results.at(key).tensor, shard.tensor);
      figures.factor = SmallSampleFactor(shard.tensor.elements() - std::ssize(figures.mask_values));
      if (!weights.contains(key)) continue;
      // Under Adam the error sits in the few elements whose gradient is nearly 0, and rounding may flip their steps.
      figures.factor = SmallSampleFactor(1);
      if (!optimizer_has_state) continue;
      figures.outliers = {std::min<int64_t>(16, shard.tensor.elements() / 256),
                          kMostOutlierSteps * LargestStep(weights.at(key).tensor, reference.results.at(key).tensor)};
    }
    boxes_ = Only(BoxesOf(tested.results), KeysOf(figures_));
  }

  Points Run() {
    exact_ = is_wide_ ? RerunReference({Variation::kWide, 0, true}) : reference_.results;
    for (auto& [key, figures] : figures_) {
      const Tensor& plain = reference_.results.at(key).tensor;
      const double unit =
          std::max(UnitRoundoff(plain.dtype()), UnitRoundoff(reference_is_wide_ ? DType::kF64 : DType::kF32));
      if (IsFloat(plain.dtype())) figures.norm = Norm(View(key, exact_));
      figures.noise = unit * figures.norm;
    }
    Sample(reference_.results, &Figures::noise);
    MeasureErrors(exact_);
    const bool widens_tested =
        is_wide_ && (lowers_ || narrows_meaning_ || AnyOver(kPlainShare)) && bounds_.CanWiden(tested_.variants);
    if (widens_tested) MeasureErrors(Rerun(tested_, {Variation::kWide, 0, true}));
    if (lowers_) Sample(RerunReference({Variation::kRounded}), &Figures::rounded_noise);
    for (int draw = 1; draw <= kJitters && AnyOver(kComfortableShare); ++draw) {
      Sample(RerunReference({Variation::kPlain, draw, is_wide_}), &Figures::noise);
    }
    if (AnyOver(1) && peers_.Any(Quantises(reference_.variants.program()))) {
      for (int draw = kJitters + 1; draw <= kJittersOfSteps && AnyOver(1); ++draw) {
        Sample(RerunReference({Variation::kPlain, draw}), &Figures::noise);
      }
    }
    if (widens_tested && AnyOver(1) && (reference_.variants.HasDecisions() || tested_.variants.HasDecisions()))
      LetTiesFallFreely();
    Points points;
    for (const auto& [key, shard] : tested_.results)
      points[key] = figures_.contains(key) ? PointOf(key) : Point(0, 0, "exact");
    return points;
  }

 private:
  struct Figures {
    double factor = 1;
    Outliers outliers = {};
    std::vector<int64_t> mask_values;
    double norm = 0;
    double noise = 0;
    double rounded_noise = 0;
    double meaning_error = 0;
    double kernel_error = 0;
  };

  Tensors Rerun(const SideResults& side, Variation variation) const {
    peers_.link().Announce("measuring rounding");
    return side.rerun(variation);
  }
  Tensors RerunReference(Variation variation) const { return peers_.Move(Rerun(reference_, variation), boxes_); }

  Tensor View(const std::string& key, const Tensors& run) const {
    return WithZerosAt(run.at(key).tensor, figures_.at(key).mask_values);
  }

  void Sample(const Tensors& run, double Figures::* kind) {
    for (auto& [key, figures] : figures_) {
      const Tensor sample = View(key, run);
      if (IsFloat(sample.dtype())) figures.*kind = std::max(figures.*kind, Noise(sample, View(key, exact_)));
    }
  }

  double Error(const std::string& key, const Tensors& a, const Tensors& b) const {
    return Distance(View(key, a), View(key, b), reference_.results.at(key).tensor, figures_.at(key).outliers);
  }

  // `meaning` is, or stands in for, the tested side's float64 run.
  void MeasureErrors(const Tensors& meaning) {
    for (auto& [key, figures] : figures_) {
      figures.meaning_error = &meaning == &exact_ ? 0 : Error(key, meaning, exact_);
      const bool keeps_specials = KeepsNonFinite(reference_.results.at(key).tensor, tested_.results.at(key).tensor);
      figures.kernel_error = keeps_specials ? Error(key, tested_.results, meaning) : INFINITY;
    }
  }

  // Each side has replayed its own ties, and rounding may have broken one differently for the two.
  void LetTiesFallFreely() {
    exact_.clear();
    const Tensors reference = RerunReference({Variation::kWide});
    const Tensors tested = Rerun(tested_, {Variation::kWide});
    for (auto& [key, figures] : figures_)
      figures.meaning_error = std::min(figures.meaning_error, Error(key, tested, reference));
  }

  ErrorPoint PointOf(const std::string& key) const {
    const Figures& figures = figures_.at(key);
    const double noise = figures.factor * figures.noise;
    const double low = kPrecisionBound * std::max(figures.factor * figures.rounded_noise, precision_floor_ * noise);
    const ErrorPoint kernels = lowers_ ? Point(figures.kernel_error, low, "precision")
                                       : Point(figures.kernel_error, kKernelBound * noise, "kernels");
    const double noise_of_float32 = figures.factor * std::max(figures.noise / kPrecisionFloor,
                                                              kFloat32Units * UnitRoundoff(DType::kF32) * figures.norm);
    const double meaning_noise = narrows_meaning_ ? std::min(noise, noise_of_float32) : noise;
    // A float64 program has no wider form, so its meaning is as noisy as its kernels.
    const ErrorPoint meaning =
        has_rounded_constants_ ? Point(figures.meaning_error, low, "precision")
                               : Point(figures.meaning_error,
                                       (reference_is_wide_ ? kKernelBound : kMeaningBound) * meaning_noise, "meaning");
    return meaning.share() > std::min(1.0, kernels.share()) ? meaning : kernels;
  }

  bool AnyOver(double share) const {
    return peers_.Any(
        std::ranges::any_of(figures_, [&](const auto& entry) { return PointOf(entry.first).share() > share; }));
  }

  ErrorBounds& bounds_;
  Peers& peers_;
  const SideResults& reference_;
  const SideResults& tested_;
  // Whether there are float64 runs. If not, the reference side's plain run stands in for the exact one.
  const bool is_wide_;
  const bool lowers_;
  bool reference_is_wide_;
  bool has_rounded_constants_;
  // Whether the noise is that of 16 bits, while the float64 runs have none of their rounding in them. The meaning is
  // then held to what float32 would have allowed.
  bool narrows_meaning_;
  double precision_floor_;
  // Only the results that differ on this rank have figures.
  std::map<std::string, Figures> figures_;
  Boxes boxes_;
  Tensors exact_;
};

bool ErrorBounds::Fits(int64_t own_bytes, const std::string& what) {
  int64_t total = 0;
  for (const int64_t bytes : peers_.Gather(own_bytes)) total += bytes;
  if (total <= job_.request.memory) return true;
  findings_.Note(
      absl::StrFormat("The verdict does without %s, which would take about %.3g GiB of the %.3g GiB of memory.", what,
                      0x1p-30 * static_cast<double>(total), 0x1p-30 * static_cast<double>(job_.request.memory)));
  return false;
}

void ErrorBounds::PlanMemory(int64_t own_bytes) {
  if (has_room_) return;
  has_room_ =
      job_.uses_float64 &&
      Fits(own_bytes, job_.task == Task::kCompareSharding ? "the unsharded run's float64 runs" : "float64 runs");
}

bool ErrorBounds::CanWiden(ProgramVariants& variants) {
  if (!has_room_.value_or(job_.uses_float64)) return false;
  const std::string obstacle = variants.ObstacleToWidening();
  if (!obstacle.empty()) findings_.Note(Str("The verdict does without float64 runs: ", obstacle, "."));
  return obstacle.empty();
}

Points ErrorBounds::Measure(const SideResults& reference, const SideResults& tested, const Tensors& weights) {
  Points points;
  bool differs = false;
  for (const auto& [key, shard] : tested.results) {
    points[key] = ExactPoint(reference.results.at(key).tensor, shard.tensor, numerics_ == Numerics::kExact);
    differs |= points[key].error > 0;
  }
  if (numerics_ == Numerics::kExact || !peers_.Any(differs)) return points;
  return Measurement(*this, reference, tested, weights).Run();
}

Points ErrorBounds::MeasureUpdate(ProgramVariants& variants, const Tensors& inputs, const Tensors& actual,
                                  const Keys& weights, Tensors& expected) {
  expected = Only(variants.Run(inputs), KeysOf(actual));
  Points points;
  Keys differing;
  for (const auto& [key, shard] : expected) {
    points[key] = Point(0, 0, "optimizer");
    if (!Identical(shard.tensor, actual.at(key).tensor)) differing.insert(key);
  }
  if (!variants.Any(!differing.empty())) return points;
  const Tensors wide = CanWiden(variants) ? variants.Run(inputs, {Variation::kWide, 0, true}) : expected;
  const Tensors nudged = variants.Run(inputs, {Variation::kNudged});
  for (const std::string& key : differing) {
    const Tensor& plain = expected.at(key).tensor;
    const Tensor& exact = wide.at(key).tensor;
    const Tensor& given = actual.at(key).tensor;
    const double unit = std::max(UnitRoundoff(plain.dtype()), UnitRoundoff(given.dtype()));
    double noise = std::max({unit * Norm(exact), Noise(plain, exact), Noise(nudged.at(key).tensor, exact)});
    if (weights.contains(key)) noise = std::max(noise, kStepNoise * Noise(inputs.at(key).tensor, exact));
    points[key].error = KeepsNonFinite(plain, given) ? Distance(given, exact, plain) : INFINITY;
    points[key].bound = IsFloat(plain.dtype()) ? kOptimizerBound * SmallSampleFactor(plain.elements()) * noise : 0;
  }
  return points;
}

}  // namespace tandem::harness::compare
