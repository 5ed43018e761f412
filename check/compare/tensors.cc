#include "check/compare/tensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <queue>

#include "check/model/drawn_feeds.h"
#include "io/tensor_file.h"

namespace tandem::harness::compare {
namespace {

constexpr std::string_view kVariablePrefix = "the variable ";

// Tensors of any type go through the loops below as blocks of doubles.
constexpr int64_t kBlock = 1024;
using Block = std::array<double, kBlock>;

int64_t Load(const Tensor& tensor, int64_t start, int64_t total, Block& block) {
  const int64_t count = std::min(kBlock, total - start);
  VisitDType(tensor.dtype(), [&]<class T>(T) {
    const T* source = static_cast<const T*>(tensor.raw()) + start;
    for (int64_t i = 0; i < count; ++i) block[i] = static_cast<double>(source[i]);
  });
  return count;
}

void Store(const Block& block, int64_t start, int64_t count, const Tensor& tensor) {
  VisitDType(tensor.dtype(), [&]<class T>(T) {
    T* destination = static_cast<T*>(tensor.raw()) + start;
    for (int64_t i = 0; i < count; ++i) destination[i] = static_cast<T>(block[i]);
  });
}

template <class Visit>
void ForEach(const Tensor& tensor, const Visit& visit) {
  Block x;
  for (int64_t start = 0, total = tensor.elements(); start < total; start += kBlock) {
    for (int64_t i = 0, count = Load(tensor, start, total, x); i < count; ++i) visit(x[i]);
  }
}

template <class Visit>
void ForEachPair(const Tensor& a, const Tensor& b, const Visit& visit) {
  Block x;
  Block y;
  for (int64_t start = 0, total = a.elements(); start < total; start += kBlock) {
    Load(a, start, total, x);
    for (int64_t i = 0, count = Load(b, start, total, y); i < count; ++i) visit(start + i, x[i], y[i]);
  }
}

template <class Change>
Tensor Mapped(const Tensor& tensor, DType dtype, const Change& change) {
  Tensor result(Type{dtype, tensor.shape()});
  Block x;
  for (int64_t start = 0, total = tensor.elements(); start < total; start += kBlock) {
    const int64_t count = Load(tensor, start, total, x);
    for (int64_t i = 0; i < count; ++i) x[i] = change(x[i]);
    Store(x, start, count, result);
  }
  return result;
}

bool SameNumber(double x, double y) { return x == y || (std::isnan(x) && std::isnan(y)); }

}  // namespace

std::string VariableKey(const std::string& variable) { return Str(kVariablePrefix, variable); }
bool IsVariable(const std::string& key) { return key.starts_with(kVariablePrefix); }
std::string NameOf(const std::string& key) { return IsVariable(key) ? key.substr(kVariablePrefix.size()) : key; }

Box BoxOf(const Shard& shard) { return {shard.offsets, shard.tensor.shape(), shard.global_shape}; }

Boxes BoxesOf(const Tensors& tensors) {
  Boxes boxes;
  for (const auto& [key, shard] : tensors) boxes.emplace(key, BoxOf(shard));
  return boxes;
}

Keys Except(Keys keys, const Keys& others) {
  std::erase_if(keys, [&](const std::string& key) { return others.contains(key); });
  return keys;
}

int64_t BytesOf(const Tensors& tensors) {
  int64_t bytes = 0;
  for (const auto& entry : tensors) bytes += entry.second.tensor.bytes();
  return bytes;
}

Tensors Overlay(const Tensors& under, Tensors over) {
  over.insert(under.begin(), under.end());
  return over;
}

double UnitRoundoff(DType dtype) {
  if (!IsFloat(dtype)) return 0;
  return dtype == DType::kF64 ? 0x1p-53 : dtype == DType::kF32 ? 0x1p-24 : dtype == DType::kF16 ? 0x1p-11 : 0x1p-8;
}

bool HasAtMostBits(double number, int bits) {
  int exponent = 0;
  const double scaled = std::ldexp(std::frexp(number, &exponent), bits);
  return scaled == std::trunc(scaled);
}

double SmallSampleFactor(int64_t elements) {
  return 1 + 16 / std::sqrt(static_cast<double>(std::max<int64_t>(elements, 1)));
}

bool Identical(const Tensor& a, const Tensor& b) {
  return a == b || (a.type() == b.type() && HasNan(a) && FindDifferences(a, b).count == 0);
}

bool HasNan(const Tensor& tensor) {
  bool found = false;
  ForEach(tensor, [&](double x) { found |= std::isnan(x); });
  return found;
}

bool AllFinite(const Tensor& tensor) {
  bool finite = true;
  ForEach(tensor, [&](double x) { finite &= std::isfinite(x); });
  return finite;
}

bool KeepsNonFinite(const Tensor& a, const Tensor& b) {
  bool keeps = true;
  ForEachPair(a, b, [&](int64_t, double x, double y) { keeps &= std::isfinite(x) || SameNumber(x, y); });
  return keeps;
}

std::pair<double, double> RangeOf(const Tensor& tensor) {
  std::pair<double, double> range;
  ForEach(tensor, [&](double x) { range = {std::min(range.first, x), std::max(range.second, x)}; });
  return range;
}

double Norm(const Tensor& tensor) {
  // The wider exponent keeps the squares of float64 numbers in range.
  long double sum = 0;
  ForEach(tensor, [&](double x) { sum += std::isfinite(x) ? static_cast<long double>(x) * x : 0; });
  return static_cast<double>(std::sqrt(sum));
}

double Distance(const Tensor& a, const Tensor& b, const Tensor& mask, Outliers outliers) {
  long double sum = 0;
  bool unbounded = false;
  std::priority_queue<double, std::vector<double>, std::greater<>> largest;
  ForEachPair(a, b, [&](int64_t position, double x, double y) {
    double gap = std::abs(x - y);
    if (!std::isfinite(gap)) {
      unbounded |= !SameNumber(x, y) && std::isfinite(mask.at(position));
      return;
    }
    const bool may_be_outlier = outliers.count > 0 && gap <= outliers.size;
    if (may_be_outlier && std::ssize(largest) < outliers.count) return largest.push(gap);
    if (may_be_outlier && gap > largest.top()) {
      largest.push(gap);
      gap = largest.top();
      largest.pop();
    }
    sum += static_cast<long double>(gap) * gap;
  });
  // Doubles cannot tell all 64-bit integers apart.
  if (sum == 0 && a.dtype() == b.dtype() && !IsFloat(a.dtype()) && a != b) return 1;
  return unbounded ? INFINITY : static_cast<double>(std::sqrt(sum));
}

double Noise(const Tensor& sample, const Tensor& exact) {
  const double distance = Distance(sample, exact, sample);
  return std::isfinite(distance) ? distance : 0;
}

double DistanceBeyondRounding(const Tensor& sample, const Tensor& exact, double relative) {
  long double sum = 0;
  ForEachPair(sample, exact, [&](int64_t, double x, double y) {
    const double gap = std::abs(x - y) - relative * std::abs(y);
    if (gap > 0 && std::isfinite(gap)) sum += static_cast<long double>(gap) * gap;
  });
  return static_cast<double>(std::sqrt(sum));
}

ErrorProfile ProfileOfErrors(const Tensor& sample, const Tensor& exact, double relative) {
  ErrorProfile profile;
  long double squares = 0;
  long double sizes = 0;
  long double sums[2] = {};
  long double variances[2] = {};
  ForEachPair(sample, exact, [&](int64_t, double x, double y) {
    const long double error = x - y;
    if (!std::isfinite(error)) return;
    profile.largest = std::max(profile.largest, std::abs(x - y) - relative * std::abs(y));
    squares += static_cast<long double>(y) * y;
    sizes += std::abs(y);
    sums[0] += error * y;
    sums[1] += error;
    variances[0] += error * y * error * y;
    variances[1] += error * error;
  });
  if (sizes == 0) return profile;
  profile.slope = {static_cast<double>(std::abs(sums[0]) / squares),
                   static_cast<double>(std::sqrt(variances[0]) / squares)};
  profile.offset = {static_cast<double>(std::abs(sums[1]) / sizes),
                    static_cast<double>(std::sqrt(variances[1]) / sizes)};
  return profile;
}

Differences FindDifferences(const Tensor& a, const Tensor& b) {
  Differences found;
  double largest = -1;
  const bool wide_integers = a.dtype() == b.dtype() && IsInteger(a.dtype()) && SizeOf(a.dtype()) == sizeof(int64_t);
  ForEachPair(a, b, [&](int64_t position, double x, double y) {
    const bool same =
        wide_integers ? static_cast<const int64_t*>(a.raw())[position] == static_cast<const int64_t*>(b.raw())[position]
                      : SameNumber(x, y) && (x != 0 || std::signbit(x) == std::signbit(y));
    if (same) return;
    ++found.count;
    const double gap = std::isnan(x - y) ? INFINITY : std::abs(x - y);
    if (gap <= largest) return;
    largest = gap;
    found.worst = position;
  });
  return found;
}

FixedComparison CompareWithin(const Tensor& reference, const Tensor& tested, const Tolerance& tolerance) {
  FixedComparison found;
  long double worst_excess = -INFINITY;
  for (int64_t i = 0, count = reference.elements(); i < count; ++i) {
    const long double a = io::ExactAt(reference, i);
    const long double b = io::ExactAt(tested, i);
    if (a == b || (tolerance.equal_nan && std::isnan(a) && std::isnan(b))) continue;
    const bool finite = std::isfinite(a) && std::isfinite(b);
    const long double error = finite ? std::abs(a - b) : INFINITY;
    const long double bound = tolerance.atol + (finite ? tolerance.rtol * std::abs(b) : 0);
    found.count += error > bound ? 1 : 0;
    if (error - bound <= worst_excess) continue;
    worst_excess = error - bound;
    found.worst = i;
    found.error = static_cast<double>(error);
    found.bound = static_cast<double>(bound);
  }
  return found;
}

Tensor Converted(const Tensor& tensor, DType dtype) {
  return tensor.dtype() == dtype ? tensor : Mapped(tensor, dtype, [](double x) { return x; });
}

Tensor Jittered(const Tensor& tensor, double relative, int draw, bool spares_round_numbers) {
  if (!IsFloat(tensor.dtype())) return tensor;
  const uint64_t salt = MixBits(draw);
  return Mapped(tensor, tensor.dtype(), [&](double x) {
    // A whole number may be an index or a mask.
    if (!std::isfinite(x) || x == std::trunc(x) || (spares_round_numbers && HasAtMostBits(x, 4))) return x;
    const auto noise = static_cast<int64_t>(MixBits(std::bit_cast<uint64_t>(x) ^ salt));
    return x + x * (relative * 0x1p-63 * static_cast<double>(noise));
  });
}

}  // namespace tandem::harness::compare
