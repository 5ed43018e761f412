#include "check/compare/error_bounds.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "absl/strings/str_format.h"

namespace tandem::harness::compare {
namespace {

// Each bound is this many times the measured noise.
constexpr double kMeaningBound = 4;
constexpr double kKernelBound = 16;
constexpr double kPrecisionBound = 4;
// The meaning may also be off by this many times the measured effect of rounded numbers.
constexpr double kRoundedNumbersBound = 2;
// A side that uses 16 bits is allowed at least this many times float32's noise.
constexpr double kPrecisionFloor = 0x1p13;
// The least noise, in units of the last place, that is put down to float32 where only that of 16 bits can be measured.
constexpr double kFloat32Units = 32;
// If the tested results use no more of the bound `kernels` than this, when measured against the reference side's
// float64 run, they are also within half of the bound `meaning`. The tested side then needs no float64 run.
constexpr double kPlainShare = kMeaningBound / 2 / kKernelBound;
// If rounding flips the sign of an update, the error is twice the update, and the reference side's may not be the
// largest that there can be.
constexpr double kMostOutlierUpdates = 4;
constexpr int kJitters = 2;
// More draws are needed where the noise is in rare events, as when an element of a quantised tensor falls the other
// way.
constexpr int kJittersForRareEvents = 8;
// More samples of the noise can only raise a bound, so they are taken only if this share of one is used.
constexpr double kComfortableShare = 0.25;
// In a situation, a result means nothing if its noise is more than this share of its norm.
constexpr double kMostMeaningfulNoise = 0.05;
// Where results are as large as this, a sum that is taken in another order may well overflow.
constexpr double kNearOverflow = 1e12;

ErrorPoint Point(double error, double bound, const char* test) {
  return {.error = error, .bound = bound, .test = test};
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

// Gives the numbers of 16 bits in `own` that may be rounded forms of what `other` computes with.
RoundedNumbers RoundedNumbersOf(Program own, Program other, const Keys& shared_variables) {
  constexpr double kLargestExactInteger = 256;
  const std::set<std::pair<DType, double>> others = ConstantsOf(other);
  RoundedNumbers rounded;
  for (const auto& [dtype, number] : ConstantsOf(own)) {
    if (!IsNarrow(dtype) || others.contains({dtype, number})) continue;
    const bool is_short =
        HasAtMostBits(number, 3) || (number == std::trunc(number) && std::abs(number) <= kLargestExactInteger);
    // A short number is exact, unless the other side has one that rounds to it, as 0.999 does to 1.
    const auto rounds_to_it = [&](const auto& constant) {
      return constant.second != number && std::abs(constant.second - number) <= UnitRoundoff(dtype) * std::abs(number);
    };
    if (!is_short || std::ranges::any_of(others, rounds_to_it)) rounded.constants.emplace(dtype, number);
  }
  for (const Op op : own.ops()) {
    const std::string key = op.is("input") && IsNarrow(op.result().dtype()) ? op.get<std::string>("name") : "";
    if (IsVariable(key) && !shared_variables.contains(key)) rounded.variables.insert(key);
  }
  return rounded;
}

}  // namespace

ErrorPoint ExactPoint(const Tensor& reference, const Tensor& tested, bool computes_distance) {
  if (Identical(reference, tested)) return Point(0, 0, "exact");
  const double distance = computes_distance ? Distance(reference, tested, reference) : 0;
  return Point(std::max(distance, std::numeric_limits<double>::min()), 0, "exact");
}

// One comparison of results that are not identical. It takes further runs only while some result is near its bound.
class ErrorBounds::Measurement {
 public:
  Measurement(ErrorBounds& bounds, const SideResults& reference, const SideResults& tested, const Tensors& weights,
              const Keys& overflowed)
      : bounds_(bounds),
        peers_(bounds.peers_),
        reference_(reference),
        tested_(tested),
        is_lenient_(bounds.findings_.is_lenient()),
        is_wide_(bounds.CanWiden(reference.variants)),
        lowers_(bounds.lowers_precision()),
        approximation_(bounds.claim_.approximation) {
    const Program program = reference.variants.program();
    reference_is_narrow_ = peers_.Any(IsNarrow(NarrowestFloat(program)));
    reference_is_wide_ = !peers_.Any(NarrowestFloat(program) != DType::kF64);
    const auto is_narrow_input = [](Op op) { return op.is("input") && IsNarrow(op.result().dtype()); };
    narrows_meaning_ = reference_is_narrow_ && !peers_.Any(std::ranges::any_of(program.ops(), is_narrow_input));
    const bool optimizer_has_state = std::ranges::any_of(tested.results, [&](const auto& entry) {
      return IsVariable(entry.first) && IsFloat(entry.second.tensor.dtype()) && !weights.contains(entry.first);
    });
    for (const auto& [key, shard] : tested.results) {
      const Tensor& plain = reference.results.at(key).tensor;
      if (Identical(plain, shard.tensor)) continue;
      Figures& figures = figures_[key];
      figures.judges_only_meaning = bounds.excuses_range_ || overflowed.contains(key);
      figures.mask_values = SharedMaskValues(plain, shard.tensor);
      figures.factor = SmallSampleFactor(shard.tensor.elements() - std::ssize(figures.mask_values));
      if (!weights.contains(key)) continue;
      // Under Adam the error sits in the few elements whose gradient is nearly 0, and rounding may flip their updates.
      figures.factor = SmallSampleFactor(1);
      if (!optimizer_has_state) continue;
      figures.outliers = {std::min<int64_t>(16, shard.tensor.elements() / 256),
                          kMostOutlierUpdates * LargestStep(weights.at(key).tensor, plain)};
    }
    boxes_ = Only(BoxesOf(tested.results), KeysOf(figures_));
  }

  Points Run() {
    exact_ = is_wide_ ? RerunReference({Variation::kWide, 0, true}) : reference_.results;
    TakeFirstFigures();
    MeasureErrors(exact_);
    const bool widens_tested = is_wide_ && approximation_ == 0 &&
                               (lowers_ || narrows_meaning_ || AnyOver(kPlainShare)) &&
                               bounds_.CanWiden(tested_.variants);
    if (widens_tested) {
      // A side that has not said that it uses 16 bits must choose as float32 does.
      const double tie_unit = lowers_ || reference_is_narrow_ ? 1 : UnitRoundoff(DType::kF32);
      MeasureErrors(Rerun(tested_, {.form = Variation::kWide, .replays_ties = true, .tie_unit = tie_unit}));
    }
    if (lowers_) {
      // The tested side's error has no flipped choices in it, so the noise that bounds it must have none either.
      const bool replays_ties = widens_tested && reference_.variants.HasChoices() && tested_.variants.HasChoices();
      Sample(RerunReference({Variation::kRounded, 0, replays_ties}), &Figures::rounded_noise);
    }
    if (widens_tested && (lowers_ || reference_is_narrow_) && AnyOver(kComfortableShare)) MeasureRoundedNumbers();
    for (int draw = 1; draw <= kJitters && AnyOver(kComfortableShare); ++draw) {
      Sample(RerunReference({Variation::kPlain, draw, is_wide_}), &Figures::noise);
    }
    if (AnyOver(1)) Sample(RerunReference({Variation::kAbsoluteErrors, 0, is_wide_}), &Figures::noise);
    if (AnyOver(1)) ExcuseNearTies();
    if (AnyOver(1) && (is_lenient_ || peers_.Any(Quantises(reference_.variants.program())))) SampleRareEvents();
    SampleExactZeros();
    if (widens_tested && AnyOver(1) && (reference_.variants.HasDecisions() || tested_.variants.HasDecisions())) {
      LetTiesFallFreely();
    }
    Points points;
    for (const auto& [key, shard] : tested_.results)
      points[key] = figures_.contains(key) ? PointOf(key) : Point(0, 0, "exact");
    for (const auto& [key, figures] : figures_) {
      if (is_lenient_ || figures.norm == 0) continue;
      GivenFigures& given = bounds_.given_[key];
      given = {std::max(given.norm, figures.norm), std::max(given.relative_noise, figures.noise / figures.norm)};
    }
    return points;
  }

 private:
  struct Figures {
    double factor = 1;
    Outliers outliers = {};
    std::vector<int64_t> mask_values;
    bool judges_only_meaning = false;
    // Such a result is not finite on the reference side in a situation, or differs only at near ties.
    bool is_excused = false;
    double norm = 0;
    double noise = 0;
    double rounded_noise = 0;
    double effect_of_rounded_numbers = 0;
    double meaning_error = 0;
    double kernel_error = 0;
  };

  Tensors Rerun(const SideResults& side, const Variation& variation) const {
    peers_.link().Announce("measuring rounding");
    Tensors results = side.rerun(variation);
    return &side == &reference_ ? peers_.Move(results, boxes_) : results;
  }
  Tensors RerunReference(const Variation& variation) const { return Rerun(reference_, variation); }

  Tensor View(const std::string& key, const Tensors& run) const {
    return WithZerosAt(run.at(key).tensor, figures_.at(key).mask_values);
  }

  void TakeFirstFigures() {
    bool is_near_overflow = false;
    for (auto& [key, figures] : figures_) {
      const Tensor& plain = reference_.results.at(key).tensor;
      if (!IsFloat(plain.dtype())) continue;
      const DType computed = reference_is_wide_ ? DType::kF64 : DType::kF32;
      figures.norm = Norm(View(key, exact_));
      figures.noise = std::max(UnitRoundoff(plain.dtype()), UnitRoundoff(computed)) * figures.norm;
      // A kernel may flush to 0 what is below the least normal number.
      const double least = reference_is_wide_ ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min();
      figures.noise = std::max(figures.noise, least * std::sqrt(static_cast<double>(plain.elements())));
      is_near_overflow |= figures.norm > kNearOverflow;
    }
    Sample(reference_.results, &Figures::noise);
    if (!is_lenient_) return;
    is_near_overflow = peers_.Any(is_near_overflow);
    for (auto& [key, figures] : figures_) {
      const Tensor& plain = reference_.results.at(key).tensor;
      const Tensor& actual = tested_.results.at(key).tensor;
      const auto agree = [](const Tensor& a, const Tensor& b) { return KeepsNonFinite(a, b) && KeepsNonFinite(b, a); };
      figures.is_excused =
          !agree(plain, exact_.at(key).tensor) || (!agree(plain, actual) && (is_near_overflow || !AllFinite(plain)));
    }
  }

  void Sample(const Tensors& run, double Figures::* kind) {
    for (auto& [key, figures] : figures_) {
      const Tensor sample = View(key, run);
      if (IsFloat(sample.dtype())) figures.*kind = std::max(figures.*kind, Noise(sample, View(key, exact_)));
    }
  }

  void SampleRareEvents() {
    for (int draw = kJitters + 1; draw <= kJittersForRareEvents && AnyOver(1); ++draw) {
      Sample(RerunReference({Variation::kPlain, draw}), &Figures::noise);
      if (!lowers_ || !is_lenient_) continue;
      Sample(RerunReference({Variation::kRounded, draw, false, UnitRoundoff(DType::kBF16)}), &Figures::rounded_noise);
    }
  }

  // Terms that cancel may happen to do so exactly in the first few samples, which then show no noise.
  void SampleExactZeros() {
    for (int draw = kJitters + 1; draw <= kJittersForRareEvents; ++draw) {
      std::vector<std::string> keys;
      for (const auto& [key, figures] : figures_) {
        const Tensor& plain = reference_.results.at(key).tensor;
        if (IsFloat(plain.dtype()) && PointOf(key).share() > 1 && Norm(plain) == 0) keys.push_back(key);
      }
      if (!peers_.Any(!keys.empty())) return;
      const Tensors run = RerunReference({Variation::kPlain, draw, is_wide_});
      for (const std::string& key : keys) {
        figures_.at(key).noise = std::max(figures_.at(key).noise, Noise(View(key, run), View(key, exact_)));
      }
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

  // Moves each side's own numbers of 16 bits by as much as rounding may have, and sees what that does in float64.
  void MeasureRoundedNumbers() {
    constexpr int kDraws = 6;
    constexpr size_t kFewNumbers = 8;
    for (const auto& [side, other] : {std::pair(&tested_, &reference_), {&reference_, &tested_}}) {
      const RoundedNumbers numbers =
          RoundedNumbersOf(side->variants.inlined(), other->variants.inlined(), bounds_.shared_variables_);
      if (!peers_.Any(!numbers.empty())) continue;
      // The effects of many numbers may cancel by chance, where that of one is simply there.
      const bool are_many = peers_.Any(numbers.constants.size() > kFewNumbers || !numbers.variables.empty());
      // A rank that has none of its own must move nothing, and not take the draw for one of its inputs.
      const RoundedNumbers moved = numbers.empty() ? RoundedNumbers{.variables = {""}} : numbers;
      const Tensors unmoved = Rerun(*side, {Variation::kWide});
      for (int draw = 1; draw <= kDraws && AnyOver(draw <= 2 ? kComfortableShare : 1); ++draw) {
        const Tensors run = Rerun(*side, {.form = Variation::kWide, .jitter = draw, .moved = moved});
        for (auto& [key, figures] : figures_) {
          const double effect = (are_many ? figures.factor : 1) * Noise(View(key, run), View(key, unmoved));
          figures.effect_of_rounded_numbers = std::max(figures.effect_of_rounded_numbers, effect);
        }
      }
    }
  }

  // An integer or a bool may differ where the reference side's own result changes as far, once its inputs are moved by
  // what the tested side's rounding allows.
  void ExcuseNearTies() {
    constexpr int kDraws = 24;
    constexpr int kFirstDraws = 8;
    constexpr double kUnits = 8;
    std::map<std::string, std::vector<int64_t>> flips;
    for (const auto& [key, figures] : figures_) {
      const Tensor& plain = reference_.results.at(key).tensor;
      for (int64_t i = 0; !IsFloat(plain.dtype()) && i < plain.elements(); ++i) {
        if (plain.at(i) != tested_.results.at(key).tensor.at(i)) flips[key].push_back(i);
      }
    }
    const auto count = [&] {
      int64_t own = 0;
      for (const auto& entry : flips) own += std::ssize(entry.second);
      const std::vector<int64_t> all = peers_.Gather(own);
      return std::accumulate(all.begin(), all.end(), int64_t{0});
    };
    const double own_unit = UnitRoundoff(NarrowestFloat((lowers_ ? tested_ : reference_).variants.inlined()));
    const double amount = std::max(kUnits * std::ranges::max(peers_.Gather(own_unit)), approximation_);
    const int64_t at_first = count();
    for (int draw = 1; draw <= kDraws; ++draw) {
      // Each draw flips a near tie with odds of about one half, so after a few draws most of them are gone.
      const int64_t left = count();
      if (left == 0 || (draw > kFirstDraws && left > kFirstDraws + at_first / 2)) break;
      const Tensors run = RerunReference({Variation::kPlain, draw, false, draw > kFirstDraws ? 2 * amount : amount});
      for (auto& [key, places] : flips) {
        std::erase_if(places, [&](int64_t i) {
          const double plain = reference_.results.at(key).tensor.at(i);
          return (run.at(key).tensor.at(i) - plain) / (tested_.results.at(key).tensor.at(i) - plain) >= 1;
        });
        figures_.at(key).is_excused |= places.empty();
      }
    }
  }

  // Each side has replayed its own ties, and rounding may have broken one differently for the two.
  void LetTiesFallFreely() {
    exact_.clear();
    // An input that lies at a threshold which both sides have is no tie that rounding breaks.
    const Variation free{
        .form = Variation::kWide,
        .keeps_thresholds = !peers_.Any(reference_.variants.thresholds() != tested_.variants.thresholds())};
    const Tensors reference = RerunReference(free);
    const Tensors tested = Rerun(tested_, free);
    for (auto& [key, figures] : figures_)
      figures.meaning_error = std::min(figures.meaning_error, Error(key, tested, reference));
  }

  // In a situation, an approximation may be off by as much more as the noise has grown.
  double AllowedApproximation(const std::string& key, const Figures& figures) const {
    if (!is_lenient_ || figures.norm == 0) return approximation_ * figures.norm;
    const GivenFigures& given = bounds_.given_[key];
    const double growth = std::max(1.0, figures.noise / figures.norm / given.relative_noise);
    return approximation_ * growth * std::max(figures.norm, given.norm);
  }

  ErrorPoint PointOf(const std::string& key) const {
    const Figures& figures = figures_.at(key);
    const auto is_meaningless = [&](double noise) {
      return is_lenient_ && figures.norm > 0 && noise > kMostMeaningfulNoise * figures.norm;
    };
    if (figures.is_excused || is_meaningless(figures.noise)) return Point(0, 0, "exact");
    const double factor = bounds_.slack() * figures.factor;
    const double noise = factor * figures.noise;
    const double floor = reference_is_narrow_ ? kKernelBound / kPrecisionBound : kPrecisionFloor;
    ErrorPoint kernels =
        lowers_ ? Point(figures.kernel_error, kPrecisionBound * std::max(factor * figures.rounded_noise, floor * noise),
                        "precision")
                : Point(figures.kernel_error, kKernelBound * noise, "kernels");
    if (approximation_ > 0) {
      kernels.bound += bounds_.slack() * AllowedApproximation(key, figures);
      kernels.test = "approximation";
    }
    if (figures.judges_only_meaning || is_meaningless(figures.rounded_noise)) kernels.error = 0;

    const double noise_of_float32 =
        factor * std::max(figures.noise / kPrecisionFloor, kFloat32Units * UnitRoundoff(DType::kF32) * figures.norm);
    // A float64 program has no wider form, so its meaning is as noisy as its kernels.
    const double bound = (reference_is_wide_ ? kKernelBound : kMeaningBound) *
                         (narrows_meaning_ ? std::min(noise, noise_of_float32) : noise);
    const ErrorPoint meaning =
        Point(figures.meaning_error, bound + bounds_.slack() * kRoundedNumbersBound * figures.effect_of_rounded_numbers,
              "meaning");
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
  const bool is_lenient_;
  // Whether there are float64 runs. If not, the reference side's plain run stands in for the exact one.
  const bool is_wide_;
  const bool lowers_;
  const double approximation_;
  bool reference_is_narrow_;
  bool reference_is_wide_;
  // Whether the noise is that of 16 bits, while the float64 runs have none of their rounding in them. The meaning is
  // then held to what float32 would have allowed.
  bool narrows_meaning_;
  // Only the results that differ on this rank have figures.
  std::map<std::string, Figures> figures_;
  Boxes boxes_;
  Tensors exact_;
};

ErrorBounds::ErrorBounds(Peers& peers, Findings& findings, const Job& job)
    : peers_(peers), findings_(findings), job_(job), claim_(ClaimOf(job.request).value_or(Claim())) {}

void ErrorBounds::Allow(const Claim& claim) {
  if (!job_.request.numerics.empty()) return;
  claim_ = {std::max(claim_.numerics, claim.numerics), std::max(claim_.approximation, claim.approximation)};
}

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

Points ErrorBounds::Measure(const SideResults& reference, const SideResults& tested, const Tensors& weights,
                            const Keys& overflowed) {
  Points points;
  bool differs = false;
  for (const auto& [key, shard] : tested.results) {
    points[key] = ExactPoint(reference.results.at(key).tensor, shard.tensor, is_exact());
    differs |= points[key].error > 0;
  }
  if (is_exact() || !peers_.Any(differs)) return points;
  return Measurement(*this, reference, tested, weights, overflowed).Run();
}

}  // namespace tandem::harness::compare
