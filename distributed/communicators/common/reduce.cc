#include "distributed/communicators/common/reduce.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

namespace tandem::communicators {
namespace {

// Partial results of this many elements stay in the first-level cache.
constexpr int64_t kBlock = 1024;

template <class T, int kReduction>
T Apply(T a, T b) {
  if constexpr (kReduction == TDM_MAX) {
    return (a > b || std::isnan(a)) ? a : b;
  } else if constexpr (kReduction == TDM_MIN) {
    return (a < b || std::isnan(a)) ? a : b;
  } else if constexpr (std::is_integral_v<T>) {
    using Wrapping = std::make_unsigned_t<T>;
    return static_cast<T>(kReduction == TDM_SUM ? Wrapping(a) + Wrapping(b) : Wrapping(a) * Wrapping(b));
  } else {
    // Which of two NaNs survives is the compiler's choice, and may differ between a vector loop and its tail.
    const T result = kReduction == TDM_SUM ? a + b : a * b;
    return std::isnan(result) ? std::numeric_limits<T>::quiet_NaN() : result;
  }
}

template <class T>
using Combiner = void (*)(T* output, const T* a, const T* b, int64_t count);

template <class T, int kReduction>
[[gnu::always_inline]] inline void Combine(T* output, const T* a, const T* b, int64_t count) {
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i) output[i] = Apply<T, kReduction>(a[i], b[i]);
}

#ifdef __x86_64__
template <class T>
[[gnu::target("avx2")]] void SumWithAvx2(T* output, const T* a, const T* b, int64_t count) {
  Combine<T, TDM_SUM>(output, a, b, count);
}
#endif

template <class T>
Combiner<T> CombinerFor(int reduction) {
  if (reduction == TDM_MAX) return Combine<T, TDM_MAX>;
  if (reduction == TDM_MIN) return Combine<T, TDM_MIN>;
  if (reduction == TDM_PRODUCT) return Combine<T, TDM_PRODUCT>;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return SumWithAvx2<T>;
#endif
  return Combine<T, TDM_SUM>;
}

// Elements are stored as `Stored`, and folded as `Wide`.
template <class Stored, class Wide>
void Fold(int reduction, std::span<const char* const> inputs, char* output, int64_t count) {
  constexpr bool kIsNative = std::is_same_v<Stored, Wide>;
  const Combiner<Wide> combine = CombinerFor<Wide>(reduction);
  alignas(64) Wide partial[kBlock];
  alignas(64) Wide widened[kBlock];
  for (int64_t start = 0; start < count; start += kBlock) {
    const int64_t length = std::min(kBlock, count - start);
    const auto load = [&](size_t input, [[maybe_unused]] Wide* buffer) -> const Wide* {
      const Stored* elements = reinterpret_cast<const Stored*>(inputs[input]) + start;
      if constexpr (kIsNative) {
        return elements;
      } else {
        for (int64_t i = 0; i < length; ++i) buffer[i] = static_cast<Wide>(elements[i]);
        return buffer;
      }
    };
    Stored* results = reinterpret_cast<Stored*>(output) + start;
    Wide* total = kIsNative ? reinterpret_cast<Wide*>(results) : partial;
    const Wide* so_far = load(0, partial);
    for (size_t input = 1; input < inputs.size(); ++input) {
      combine(input + 1 == inputs.size() ? total : partial, so_far, load(input, widened), length);
      so_far = partial;
    }
    if (reduction == TDM_MEAN) {
      const auto members = static_cast<Wide>(inputs.size());
      for (int64_t i = 0; i < length; ++i) total[i] /= members;
    }
    if constexpr (!kIsNative) {
      for (int64_t i = 0; i < length; ++i) results[i] = static_cast<Stored>(total[i]);
    }
  }
}

using Folder = void (*)(int reduction, std::span<const char* const> inputs, char* output, int64_t count);

// Null if there is none.
Folder FolderFor(DType dtype, int reduction) {
  // clang-format off
  switch (dtype) {
    case DType::kBool: return reduction == TDM_MEAN ? nullptr : Fold<bool, int32_t>;
    case DType::kI8: return Fold<int8_t, int32_t>;
    case DType::kU8: return Fold<uint8_t, int32_t>;
    case DType::kI32: return reduction == TDM_MEAN ? Fold<int32_t, int64_t> : Fold<int32_t, int32_t>;
    case DType::kI16: return Fold<int16_t, int32_t>;
    case DType::kU32: return reduction == TDM_MEAN ? Fold<uint32_t, uint64_t> : Fold<uint32_t, uint32_t>;
    case DType::kU64: return Fold<uint64_t, uint64_t>;
    case DType::kI64: return Fold<int64_t, int64_t>;
    case DType::kF16: return Fold<Float16, float>;
    case DType::kBF16: return Fold<BFloat16, float>;
    case DType::kF32: return Fold<float, float>;
    case DType::kF64: return Fold<double, double>;
    default: return nullptr;
  }
  // clang-format on
}

}  // namespace

void RequireReducible(DType dtype, int reduction) {
  Require(FolderFor(dtype, reduction) != nullptr, "this reduction cannot take ", dtype, " elements; cast them first");
}

void ReduceElements(DType dtype, int reduction, std::span<const char* const> inputs, char* output, int64_t count) {
  FolderFor(dtype, reduction)(reduction, inputs, output, count);
}

}  // namespace tandem::communicators
