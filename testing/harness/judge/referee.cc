#include "testing/harness/judge/referee.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/strings/str_format.h"

namespace tandem::harness::judge {
namespace {

// Multiples of the noise.
constexpr double kMeaningBound = 4;
constexpr double kKernelBound = 16;
constexpr double kPrecisionBound = 4;
constexpr double kOptimizerBound = 4;
// From the noise of float32 to the least that 16 bits are allowed.
constexpr double kPrecisionFloor = 0x1p13;
// The least noise, in units of the last place, that is put down to float32 where only that of 16 bits can be measured.
constexpr double kFloat32Units = 32;
// Of an optimizer's step: a bias correction of 1 - 0.999^t in float32 is no more accurate.
constexpr double kStepNoise = 0x1p-16;
// Results that use no more of the kernels' bound, against the reference itself, are within half of the meaning's. They
// need no float64 run of their own.
constexpr double kPlainShare = kMeaningBound / 2 / kKernelBound;
// A flipped step is two steps off, and the side without the passes may not have taken the largest that it can.
constexpr double kMostOutlierSteps = 4;
constexpr int kJitters = 2;
// For a program that quantises, where the noise is in the rare element that falls into the next step.
constexpr int kJittersOfSteps = 8;
// More samples of the noise can only raise a bound, so they are taken only if this share of one is used.
constexpr double kComfortableShare = 0.25;

// A small tensor's noise is a sample of few terms, and may be low by chance.
double SmallSampleFactor(int64_t elements) {
  return 1 + 16 / std::sqrt(static_cast<double>(std::max<int64_t>(elements, 1)));
}

ErrorPoint Point(double error, double bound, const char* test) {
  return {.name = "", .op = "", .error = error, .bound = bound, .test = test};
}

// Leaves out what overflows on one side only, which says nothing of rounding.
double Noise(const Tensor& sample, const Tensor& reference) {
  const double distance = Distance(sample, reference, sample);
  return std::isfinite(distance) ? distance : 0;
}

// The places where both sides have the same huge number, such as a mask's -1e9. In a norm they would drown the rest.
std::vector<int64_t> SharedGiants(const Tensor& off, const Tensor& on) {
  constexpr double kLeastGiant = 1e4;
  constexpr double kLeastRatio = 256;
  std::vector<int64_t> places;
  if (Norm(off) < kLeastGiant) return places;
  const int64_t count = off.elements();
  double least = kLeastGiant;
  for (int64_t i = 0; i < count; ++i) {
    if (off.at(i) != on.at(i)) least = std::max(least, kLeastRatio * std::abs(off.at(i)));
  }
  for (int64_t i = 0; i < count; ++i) {
    if (std::isfinite(off.at(i)) && std::abs(off.at(i)) >= least) places.push_back(i);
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

ErrorPoint ExactPoint(const Tensor& off, const Tensor& on, bool measures) {
  if (Identical(off, on)) return Point(0, 0, "exact");
  return Point(std::max(measures ? Distance(off, on, off) : 0, std::numeric_limits<double>::min()), 0, "exact");
}

class Referee::Measurement {
 public:
  Measurement(Referee& referee, const Party& off, const Party& on, const Tensors& weights)
      : referee_(referee),
        peers_(referee.peers_),
        off_(off),
        on_(on),
        is_wide_(referee.CanWiden(off.subject)),
        lowers_(referee.numerics_ == Numerics::kLowersPrecision) {
    const double unit = UnitRoundoff(NarrowestFloat(off.subject.program()));
    const bool off_is_narrow = peers_.Any(unit > UnitRoundoff(DType::kF32));
    off_is_wide_ = !peers_.Any(unit > UnitRoundoff(DType::kF64));
    precision_floor_ = off_is_narrow ? kKernelBound / kPrecisionBound : kPrecisionFloor;
    const bool rounds_on = (lowers_ || off_is_narrow) && peers_.Any(HasRoundedConstants(on.subject.program()));
    has_rounded_constants_ = lowers_ && rounds_on;
    narrows_meaning_ = off_is_narrow && !rounds_on && !peers_.Any(HasRoundedConstants(off.subject.program()));
    const bool optimizer_has_state = std::ranges::any_of(on.results, [&](const auto& entry) {
      return IsVariable(entry.first) && IsFloat(entry.second.tensor.dtype()) && !weights.contains(entry.first);
    });
    for (const auto& [key, shard] : on.results) {
      if (Identical(off.results.at(key).tensor, shard.tensor)) continue;
      Figures& figures = figures_[key];
      figures.giants = SharedGiants(off.results.at(key).tensor, shard.tensor);
      figures.factor = SmallSampleFactor(shard.tensor.elements() - std::ssize(figures.giants));
      if (!weights.contains(key)) continue;
      // Under Adam the error sits in the few elements whose gradient is nearly 0, and rounding may flip their steps.
      figures.factor = SmallSampleFactor(1);
      if (!optimizer_has_state) continue;
      figures.outliers = {std::min<int64_t>(16, shard.tensor.elements() / 256),
                          kMostOutlierSteps * LargestStep(weights.at(key).tensor, off.results.at(key).tensor)};
    }
    frame_ = Only(FrameOf(on.results), KeysOf(figures_));
  }

  Points Run() {
    reference_ = is_wide_ ? RerunOff({Variation::kWide, 0, true}) : off_.results;
    for (auto& [key, figures] : figures_) {
      const Tensor& plain = off_.results.at(key).tensor;
      const double unit = std::max(UnitRoundoff(plain.dtype()), UnitRoundoff(off_is_wide_ ? DType::kF64 : DType::kF32));
      if (IsFloat(plain.dtype())) figures.norm = Norm(View(key, reference_));
      figures.noise = unit * figures.norm;
    }
    Sample(off_.results, &Figures::noise);
    MeasureErrors(reference_);
    const bool widens_on =
        is_wide_ && (lowers_ || narrows_meaning_ || AnyOver(kPlainShare)) && referee_.CanWiden(on_.subject);
    if (widens_on) MeasureErrors(Rerun(on_, {Variation::kWide, 0, true}));
    if (lowers_) Sample(RerunOff({Variation::kRounded}), &Figures::rounded_noise);
    for (int draw = 1; draw <= kJitters && AnyOver(kComfortableShare); ++draw) {
      Sample(RerunOff({Variation::kPlain, draw, is_wide_}), &Figures::noise);
    }
    if (AnyOver(1) && peers_.Any(Quantises(off_.subject.program()))) {
      for (int draw = kJitters + 1; draw <= kJittersOfSteps && AnyOver(1); ++draw) {
        Sample(RerunOff({Variation::kPlain, draw}), &Figures::noise);
      }
    }
    if (widens_on && AnyOver(1) && (off_.subject.HasDecisions() || on_.subject.HasDecisions())) LetTiesFallFreely();
    Points points;
    for (const auto& [key, shard] : on_.results)
      points[key] = figures_.contains(key) ? PointOf(key) : Point(0, 0, "exact");
    return points;
  }

 private:
  struct Figures {
    double factor = 1;
    Outliers outliers = {};
    std::vector<int64_t> giants;
    double norm = 0;
    double noise = 0;
    double rounded_noise = 0;
    double meaning_error = 0;
    double kernel_error = 0;
  };

  Tensors Rerun(const Party& party, Variation variation) const {
    peers_.Announce(Str("measuring rounding", variation.form == Variation::kWide ? kWidePhase : ""));
    Tensors results = party.rerun(variation);
    peers_.Announce("comparing");
    return results;
  }
  Tensors RerunOff(Variation variation) const { return peers_.Move(Rerun(off_, variation), frame_); }

  Tensor View(const std::string& key, const Tensors& run) const {
    return WithZerosAt(run.at(key).tensor, figures_.at(key).giants);
  }

  void Sample(const Tensors& run, double Figures::* kind) {
    for (auto& [key, figures] : figures_) {
      const Tensor sample = View(key, run);
      if (IsFloat(sample.dtype())) figures.*kind = std::max(figures.*kind, Noise(sample, View(key, reference_)));
    }
  }

  double Error(const std::string& key, const Tensors& a, const Tensors& b) const {
    return Distance(View(key, a), View(key, b), off_.results.at(key).tensor, figures_.at(key).outliers);
  }

  // `meaning` is, or stands in for, the float64 run with the passes.
  void MeasureErrors(const Tensors& meaning) {
    for (auto& [key, figures] : figures_) {
      figures.meaning_error = &meaning == &reference_ ? 0 : Error(key, meaning, reference_);
      const bool keeps_specials = KeepsNonFinite(off_.results.at(key).tensor, on_.results.at(key).tensor);
      figures.kernel_error = keeps_specials ? Error(key, on_.results, meaning) : INFINITY;
    }
  }

  // Each side has replayed its own ties, and rounding may have broken one differently for the two.
  void LetTiesFallFreely() {
    reference_.clear();
    const Tensors off = RerunOff({Variation::kWide});
    const Tensors on = Rerun(on_, {Variation::kWide});
    for (auto& [key, figures] : figures_) figures.meaning_error = std::min(figures.meaning_error, Error(key, on, off));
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
        has_rounded_constants_
            ? Point(figures.meaning_error, low, "precision")
            : Point(figures.meaning_error, (off_is_wide_ ? kKernelBound : kMeaningBound) * meaning_noise, "meaning");
    return meaning.share() > std::min(1.0, kernels.share()) ? meaning : kernels;
  }

  bool AnyOver(double share) const {
    return peers_.Any(
        std::ranges::any_of(figures_, [&](const auto& entry) { return PointOf(entry.first).share() > share; }));
  }

  Referee& referee_;
  Peers& peers_;
  const Party& off_;
  const Party& on_;
  // If not, the plain run without the passes is the reference.
  const bool is_wide_;
  const bool lowers_;
  bool off_is_wide_;
  bool has_rounded_constants_;
  // Whether the noise is that of 16 bits, while the float64 runs have none of their rounding in them. The meaning is
  // then held to what float32 would have allowed.
  bool narrows_meaning_;
  double precision_floor_;
  // Of the results that differ on this rank.
  std::map<std::string, Figures> figures_;
  Frame frame_;
  Tensors reference_;
};

bool Referee::Fits(int64_t own_bytes, const std::string& what) {
  int64_t total = 0;
  for (const Attr& bytes : peers_.Gather(own_bytes)) total += bytes.AsInt();
  if (total <= trial_.memory) return true;
  ledger_.Note(
      absl::StrFormat("The verdict does without %s, which would take about %.3g GiB of the %.3g GiB of memory.", what,
                      0x1p-30 * static_cast<double>(total), 0x1p-30 * static_cast<double>(trial_.memory)));
  return false;
}

void Referee::PlanMemory(int64_t own_bytes) {
  if (has_room_) return;
  has_room_ = trial_.uses_float64 &&
              Fits(own_bytes, trial_.is_of_sharding ? "the unsharded run's float64 runs" : "float64 runs");
}

bool Referee::CanWiden(Subject& subject) {
  if (!has_room_.value_or(trial_.uses_float64)) return false;
  const std::string obstacle = subject.ObstacleToWidening();
  if (!obstacle.empty()) ledger_.Note(Str("The verdict does without float64 runs: ", obstacle, "."));
  return obstacle.empty();
}

Points Referee::Measure(const Party& off, const Party& on, const Tensors& weights) {
  Points points;
  bool differs = false;
  for (const auto& [key, shard] : on.results) {
    points[key] = ExactPoint(off.results.at(key).tensor, shard.tensor, numerics_ == Numerics::kExact);
    differs |= points[key].error > 0;
  }
  if (numerics_ == Numerics::kExact || !peers_.Any(differs)) return points;
  return Measurement(*this, off, on, weights).Run();
}

Points Referee::MeasureUpdate(Subject& subject, const Tensors& inputs, const Tensors& actual, const Keys& weights,
                              Tensors& expected) {
  expected = Only(subject.Run(inputs), KeysOf(actual));
  Points points;
  Keys differing;
  for (const auto& [key, shard] : expected) {
    points[key] = Point(0, 0, "optimizer");
    if (!Identical(shard.tensor, actual.at(key).tensor)) differing.insert(key);
  }
  if (!subject.Any(!differing.empty())) return points;
  peers_.Announce(Str("checking the update", kWidePhase));
  const Tensors reference = CanWiden(subject) ? subject.Run(inputs, {Variation::kWide, 0, true}) : expected;
  peers_.Announce("checking the update");
  const Tensors nudged = subject.Run(inputs, {Variation::kNudged});
  for (const std::string& key : differing) {
    const Tensor& plain = expected.at(key).tensor;
    const Tensor& exact = reference.at(key).tensor;
    const Tensor& given = actual.at(key).tensor;
    const double unit = std::max(UnitRoundoff(plain.dtype()), UnitRoundoff(given.dtype()));
    double noise = std::max({unit * Norm(exact), Noise(plain, exact), Noise(nudged.at(key).tensor, exact)});
    if (weights.contains(key)) noise = std::max(noise, kStepNoise * Noise(inputs.at(key).tensor, exact));
    points[key].error = KeepsNonFinite(plain, given) ? Distance(given, exact, plain) : INFINITY;
    points[key].bound = IsFloat(plain.dtype()) ? kOptimizerBound * SmallSampleFactor(plain.elements()) * noise : 0;
  }
  return points;
}

}  // namespace tandem::harness::judge
