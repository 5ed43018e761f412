// Applies a situation to feeds and variables.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "check/model/model_source.h"
#include "check/situations/situations.h"
#include "io/file.h"

namespace tandem::harness::situations {
namespace {

// The typical size of an embedding, which no rank can measure alone.
constexpr double kTableScale = 1.0 / 16;

uint64_t Salt(std::string_view text, int64_t seed) {
  return MixBits(std::hash<std::string_view>()(text) + MixBits(seed));
}

// Gives a number in [-1, 1).
double Noise(uint64_t salt, int64_t index) { return 0x1p-52 * static_cast<double>(MixBits(salt + index) >> 11) - 1; }

// See Element. Steps of the golden ratio spread even a few rows over the whole range.
double RowNoise(uint64_t salt, int64_t row) {
  if (row < 2) return row == 0 ? -0.4 : -1;
  return 2 * std::fmod(Noise(~salt, 0) + 1 + static_cast<double>(row) * std::numbers::phi, 1) - 1;
}

template <class T>
T Pick(const std::vector<T>& choices, double noise) {
  return choices[static_cast<size_t>((noise + 1) / 2 * static_cast<double>(choices.size()))];
}

// Calls change(T x, const Element&) on each element, for the shard's own type T.
template <class Change>
Tensor ChangeElements(const Shard& shard, uint64_t salt, double scale, const Change& change) {
  const Shape& shape = shard.tensor.shape();
  const Tensor changed(shard.tensor.type());
  const int64_t length = shape.empty() ? 1 : shape.back();
  const Shape strides = DenseStrides(shard.global_shape);
  for (int64_t row = 0, count = changed.elements(); row * length < count; ++row) {
    // The position in the whole tensor at which this row starts, and that at which the shard's part of it does.
    int64_t whole_row = 0;
    for (int64_t axis = std::ssize(shape) - 1, rest = row; axis-- > 0; rest /= shape[axis]) {
      whole_row += (rest % shape[axis] + shard.offsets[axis]) * strides[axis];
    }
    const int64_t first = whole_row + (shape.empty() ? 0 : shard.offsets.back());
    const double row_noise = RowNoise(salt, whole_row / (shape.empty() ? 1 : shard.global_shape.back()));
    VisitDType(changed.dtype(), [&]<class T>(T) {
      const T* source = static_cast<const T*>(shard.tensor.raw()) + row * length;
      T* destination = static_cast<T*>(changed.raw()) + row * length;
      for (int64_t i = 0; i < length; ++i)
        destination[i] = change(source[i], Element{Noise(salt, first + i), row_noise, scale});
    });
  }
  return changed;
}

Tensor ChangeNumbers(const Shard& shard, uint64_t salt, double scale, const ElementChange& change) {
  return ChangeElements(shard, salt, scale, [&]<class T>(T x, const Element& element) {
    return static_cast<T>(change(static_cast<double>(x), element));
  });
}

double TypicalSize(const Tensor& tensor) {
  double sum = 0;
  for (const double x : tensor.values()) sum += std::isfinite(x) ? std::abs(x) : 0;
  return sum == 0 ? 1 : std::exp2(std::round(std::log2(sum / static_cast<double>(tensor.elements()))));
}

// The largest id that both the table and the type have room for.
double LastId(const InputTraits& input, DType dtype) {
  return std::min(static_cast<double>(input.use.id_count), std::exp2(std::min<int64_t>(8 * SizeOf(dtype), 32) - 1)) - 1;
}

// The values near an input's thresholds that it can take.
std::vector<double> NearThresholds(const Shard& feed, const InputTraits& input,
                                   const std::vector<Threshold>& thresholds) {
  constexpr double kLargest = 1e9;
  const DType dtype = feed.tensor.dtype();
  std::vector<double> values;
  for (const auto& [source, is_counter, value, is_equality] : thresholds) {
    if (is_counter || source != feed.name || std::abs(value) > kLargest) continue;
    const double step = value == 0 ? 0x1p-20 : std::abs(value) * (SizeOf(dtype) < 4 ? 0x1p-7 : 0x1p-12);
    if (IsFloat(dtype)) values.insert(values.end(), {value - step, value, value + step, 2 * value, -value, -2 * value});
    for (const double near : {std::round(value) - 1, std::round(value), std::round(value) + 1}) {
      // Outside its table, an id is valid only where the program looks for it, as it does for a label to ignore.
      const bool is_valid_id =
          (near >= 0 && near <= LastId(input, dtype)) || (is_equality ? near == value : near == -1);
      const bool fits = VisitDType(dtype, [&]<class T>(T) {
        if constexpr (std::is_integral_v<T>)
          return near >= static_cast<double>(std::numeric_limits<T>::min()) &&
                 near <= static_cast<double>(std::numeric_limits<T>::max());
        return false;
      });
      if (fits && (input.kind != InputKind::kId || is_valid_id)) values.push_back(near);
    }
  }
  return values;
}

// Half of the elements are at the ends of the type's range, or at those of a narrower type. The rest are of any size.
Tensor WithIntegersFromAllOver(const Shard& feed, uint64_t salt) {
  return ChangeElements(feed, salt, 1, []<class T>(T x, const Element& element) {
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      const uint64_t bits = MixBits(std::bit_cast<uint64_t>(element.noise));
      const uint64_t power = uint64_t{1} << (8 * (1 + bits % sizeof(T)) - 1);
      const auto any = static_cast<uint64_t>(static_cast<int64_t>(bits) >> (64 - 1 - bits / 8 % (8 * sizeof(T))));
      return static_cast<T>(
          element.noise < 0 ? any
                            : Pick<uint64_t>({0, 1, ~uint64_t{0}, power - 1, power, 2 * power - 1, 2 * power, -power},
                                             2 * element.noise - 1));
    }
    return x;
  });
}

// If a mask is all 1 or all 0, as that of a batch without padding is, this flips a quarter of its elements. A mask of
// floats that are all 0 is one that is added, so its holes are very negative.
std::optional<Tensor> WithHoles(const Shard& mask, uint64_t salt) {
  const std::vector<double> values = mask.tensor.values();
  const double only = values.front();
  if ((only != 0 && only != 1) || std::ranges::count(values, only) < std::ssize(values)) return std::nullopt;
  const double hole = only == 0 && IsFloat(mask.tensor.dtype()) ? -1e4 : 1 - only;
  return ChangeNumbers(mask, salt, 1,
                       [&](double x, const Element& element) { return element.noise < -0.5 ? hole : x; });
}

Tensor VaryFeed(const Shard& feed, const InputTraits& input, const Situation& situation,
                const std::vector<Threshold>& thresholds, uint64_t salt) {
  const DType dtype = feed.tensor.dtype();
  if (situation.uses_thresholds && input.kind != InputKind::kMask) {
    const std::vector<double> values = NearThresholds(feed, input, thresholds);
    if (values.empty()) return feed.tensor;
    return ChangeNumbers(feed, salt, 1, [&](double x, const Element& element) {
      const double value = element.noise < 0 ? x : Pick(values, 2 * element.noise - 1);
      return input.use.is_positive && value <= 0 ? x : value;
    });
  }
  if (input.kind == InputKind::kFloat && situation.inputs) {
    return ChangeNumbers(feed, salt, TypicalSize(feed.tensor), [&](double x, const Element& element) {
      const double value = situation.inputs(x, element);
      return input.use.is_positive && value <= 0 && !situation.has_non_finite ? x : value;
    });
  }
  if (input.kind == InputKind::kId && situation.varies_ids) {
    const double last = LastId(input, dtype);
    return ChangeNumbers(feed, salt, 1, [&](double x, const Element& element) {
      // An id that lies outside the table, such as a label to ignore, stays.
      if (x < 0 || x > last) return x;
      return std::clamp(std::floor((element.noise * 0.75 + 0.5) * (last + 1)), 0.0, last);
    });
  }
  if (situation.varies_integers && input.kind == InputKind::kInteger) return WithIntegersFromAllOver(feed, salt);
  if (!situation.varies_ids || (input.kind != InputKind::kMask && input.kind != InputKind::kInteger))
    return feed.tensor;
  if (input.kind == InputKind::kMask) {
    if (const std::optional<Tensor> holed = WithHoles(feed, salt)) return *holed;
  }
  // Shuffling each row puts a mask's holes anywhere, and keeps both its values and their number, whatever they mean.
  const Tensor shuffled = feed.tensor.Block(feed.offsets, feed.global_shape);
  const int64_t length = feed.global_shape.empty() ? 1 : feed.global_shape.back();
  VisitDType(dtype, [&]<class T>(T) {
    T* elements = static_cast<T*>(shuffled.raw());
    for (int64_t i = 0; i < shuffled.elements(); ++i) {
      std::swap(elements[i], elements[i - static_cast<int64_t>(MixBits(salt + i) % (i % length + 1))]);
    }
  });
  return shuffled;
}

}  // namespace

std::map<std::string, InputTraits> TraitsOfInputs(const Module& module) {
  std::map<std::string, InputTraits> inputs;
  for (const Op op : InputsOf(module.main())) {
    const auto name = op.get<std::string>("name");
    const DType dtype = op.result().dtype();
    const InputUse use = UseOf(op.result());
    InputKind kind = IsFloat(dtype) ? InputKind::kFloat : InputKind::kInteger;
    const bool is_named_mask = IsFloat(dtype) ? name.ends_with("mask") : name.find("mask") != std::string::npos;
    if (dtype == DType::kBool || is_named_mask) kind = InputKind::kMask;
    if (use.id_count > 0) kind = InputKind::kId;
    // An importer has built this input's value into the program.
    if (op.has("fixed")) kind = InputKind::kFixed;
    inputs.emplace(name, InputTraits{kind, use});
  }
  return inputs;
}

Attrs VaryFeeds(const Attrs& feeds, const std::map<std::string, InputTraits>& inputs, const Situation& situation,
                const std::vector<Threshold>& thresholds, int64_t seed) {
  Attrs varied = feeds;
  for (const auto& [name, input] : inputs) {
    if (!feeds.has(name.c_str()) || input.kind == InputKind::kFixed) continue;
    const auto tensor = feeds.get<Tensor>(name.c_str());
    if (tensor.elements() == 0) continue;
    const Shard feed{name, tensor, tensor.shape(), Shape(tensor.shape().size(), 0)};
    varied.set(name, VaryFeed(feed, input, situation, thresholds, Salt(name, seed) ^ Salt(io::BytesOf(tensor), 0)));
  }
  return varied;
}

Tensor Aged(const Shard& shard, VariableKind kind, bool is_positive, int64_t seed) {
  const Shape& whole = shard.global_shape;
  // A bias moves by about this much, and a matrix by as much over the length of a row.
  constexpr double kDrift = 0.25;
  const double drift =
      is_positive ? 0 : kDrift / std::sqrt(whole.size() < 2 ? 1 : std::max(whole.front(), whole.back()));
  return ChangeNumbers(shard, Salt(shard.name, seed), 1, [&](double x, const Element& element) {
    // State only shrinks, since some of it, such as a power of a decay rate, must stay below 1.
    if (kind == VariableKind::kState) return x * (0.625 + 0.375 * element.noise);
    return x * (1 + 0.5 * element.noise) + drift * std::remainder(element.noise * 1021, 2);
  });
}

Tensor Varied(const Shard& shard, VariableKind kind, const Situation& situation, int64_t seed) {
  if (kind == VariableKind::kTable && situation.inputs && !situation.has_non_finite) {
    return ChangeNumbers(shard, Salt(shard.name, seed + 1), kTableScale, situation.inputs);
  }
  if (kind != VariableKind::kWeight || situation.weight_factor == 1) return shard.tensor;
  return ChangeNumbers(shard, 0, 1, [&](double x, const Element&) { return x * situation.weight_factor; });
}

}  // namespace tandem::harness::situations
