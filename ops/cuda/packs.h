// Reading and writing several neighbouring elements at once.
//
// An access is 16 bytes wide wherever its address allows that, and goes element by element elsewhere. Which thread gets
// which element never depends on an address, so neither does any result.
#ifndef OPS_CUDA_PACKS_H_
#define OPS_CUDA_PACKS_H_

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "ops/common/scalars.h"
#include "ops/cuda/device.h"
#include "tandem/type.h"

namespace tandem::cuda {

template <class T>
inline constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

// The type in which kernels compute on T, as ComputeType gives it.
template <class T>
using Wide = std::conditional_t<kIsHalf<T>, float,
                                std::conditional_t<std::is_integral_v<T> && !std::is_same_v<T, uint64_t>, int64_t, T>>;

template <class T>
using BitsOf = std::conditional_t<
    sizeof(T) == 1, uint8_t,
    std::conditional_t<sizeof(T) == 2, uint16_t, std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>>;

// The elements in 16 bytes.
template <class T>
inline constexpr int kPack = 16 / sizeof(T);

template <class To, class From>
TANDEM_DEVICE To Reinterpret(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
TANDEM_DEVICE Wide<T> Widen(T x) {
  if constexpr (std::is_same_v<T, Float16>) {
    return FromFloat16Bits(x.bits);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return Reinterpret<float>(static_cast<uint32_t>(x.bits) << 16);
  } else {
    return x;
  }
}

// Converts a number of a wide type as a cast does.
template <class T, class From>
TANDEM_DEVICE T Narrow(From x) {
  if constexpr (std::is_same_v<T, Float16>) {
    return Reinterpret<T>(ToFloat16Bits(static_cast<float>(x)));
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return Reinterpret<T>(ToBFloat16Bits(static_cast<float>(x)));
  } else {
    return CastNumber<T>(x);
  }
}

// NaN if either is.
template <class T>
TANDEM_DEVICE T Maximum(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return a > b || a != a ? a : b;  // NOLINT(misc-redundant-expression): true of a NaN alone
  } else {
    return a > b ? a : b;
  }
}

template <class T>
TANDEM_DEVICE T Minimum(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return a < b || a != a ? a : b;  // NOLINT(misc-redundant-expression): true of a NaN alone
  } else {
    return a < b ? a : b;
  }
}

// Integers wrap round.
template <class T>
TANDEM_DEVICE T Plus(T a, T b) {
  using Unsigned = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  return static_cast<T>(static_cast<Unsigned>(a) + static_cast<Unsigned>(b));
}

template <class T>
TANDEM_DEVICE T Times(T a, T b) {
  using Unsigned = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  return static_cast<T>(static_cast<Unsigned>(a) * static_cast<Unsigned>(b));
}

// N elements as they lie in memory. They are taken apart only when used, so several loads can be under way at once.
template <class T, int N = kPack<T>>
struct Pack {
  static constexpr int kSize = sizeof(T);
  static constexpr int kWords = (N * kSize + 3) / 4;
  // Of one access.
  static constexpr int kAccessWords = kWords < 4 ? kWords : 4;

  TANDEM_DEVICE BitsOf<T> bits(int i) const {
    if constexpr (kSize == 8) {
      return words[2 * i] | static_cast<uint64_t>(words[2 * i + 1]) << 32;
    } else {
      return static_cast<BitsOf<T>>(words[i * kSize / 4] >> (i * kSize % 4 * 8));
    }
  }
  TANDEM_DEVICE Wide<T> operator[](int i) const {
    if constexpr (std::is_same_v<T, bool>) {
      return bits(i) != 0;
    } else {
      return Widen(Reinterpret<T>(bits(i)));
    }
  }

  // An element starts as zero, and may be set once.
  TANDEM_DEVICE void SetBits(int i, BitsOf<T> value) {
    if constexpr (kSize == 8) {
      words[2 * i] = static_cast<uint32_t>(value);
      words[2 * i + 1] = static_cast<uint32_t>(value >> 32);
    } else {
      words[i * kSize / 4] |= static_cast<uint32_t>(value) << (i * kSize % 4 * 8);
    }
  }
  template <class From>
  TANDEM_DEVICE void Set(int i, From value) {
    SetBits(i, Reinterpret<BitsOf<T>>(Narrow<T>(value)));
  }

  static TANDEM_DEVICE bool IsWholeAt(const void* address, int count, int64_t step) {
    return N * kSize >= 4 && count == N && step == 1 && reinterpret_cast<uintptr_t>(address) % (4 * kAccessWords) == 0;
  }

  uint32_t words[kWords] = {};
};

// `count` elements that are `step` apart, and then zeros.
template <class T, int N = kPack<T>>
TANDEM_DEVICE Pack<T, N> Load(const T* from, int count, int64_t step = 1) {
  using P = Pack<T, N>;
  P pack;
  if (P::IsWholeAt(from, count, step)) {
    TANDEM_UNROLL
    for (int i = 0; i < P::kWords; i += P::kAccessWords) {
      LoadWords<P::kAccessWords>(from + 4 * i / P::kSize, pack.words + i);
    }
  } else if (step == 0 && count == N) {
    const BitsOf<T> repeated = *reinterpret_cast<const BitsOf<T>*>(from);
    TANDEM_UNROLL
    for (int i = 0; i < N; ++i) pack.SetBits(i, repeated);
  } else {
    TANDEM_UNROLL
    for (int i = 0; i < N; ++i) {
      if (i < count) pack.SetBits(i, reinterpret_cast<const BitsOf<T>*>(from)[i * step]);
    }
  }
  return pack;
}

// Writes the first `count` elements.
template <class T, int N>
TANDEM_DEVICE void Store(const Pack<T, N>& pack, T* to, int count, int64_t step = 1) {
  using P = Pack<T, N>;
  if (P::IsWholeAt(to, count, step)) {
    TANDEM_UNROLL
    for (int i = 0; i < P::kWords; i += P::kAccessWords) {
      StoreWords<P::kAccessWords>(pack.words + i, to + 4 * i / P::kSize);
    }
  } else {
    TANDEM_UNROLL
    for (int i = 0; i < N; ++i) {
      if (i < count) reinterpret_cast<BitsOf<T>*>(to)[i * step] = pack.bits(i);
    }
  }
}

// ---- Element types that a kernel learns only when it runs ----

// Calls `visit` with a zero of the type that stores `dtype`. Its wide type must be C, unless that is void.
template <class C, class Visitor>
TANDEM_DEVICE void VisitStored(DType dtype, Visitor visit) {
  const auto visit_if_wanted = [&](auto zero) {
    if constexpr (std::is_void_v<C> || std::is_same_v<Wide<decltype(zero)>, C>) visit(zero);
  };
  // clang-format off
  switch (dtype) {
    case DType::kBool: return visit_if_wanted(bool{});
    case DType::kI8: return visit_if_wanted(int8_t{});
    case DType::kU8: return visit_if_wanted(uint8_t{});
    case DType::kI16: return visit_if_wanted(int16_t{});
    case DType::kI32: return visit_if_wanted(int32_t{});
    case DType::kU32: return visit_if_wanted(uint32_t{});
    case DType::kI64: return visit_if_wanted(int64_t{});
    case DType::kU64: return visit_if_wanted(uint64_t{});
    case DType::kF16: return visit_if_wanted(Float16{});
    case DType::kBF16: return visit_if_wanted(BFloat16{});
    case DType::kF32: return visit_if_wanted(float{});
    case DType::kF64: return visit_if_wanted(double{});
  }
  // clang-format on
}

// Numbers of a wide type, in registers.
template <class C, int N>
struct Numbers {
  TANDEM_DEVICE C& operator[](int i) { return values[i]; }
  TANDEM_DEVICE C operator[](int i) const { return values[i]; }

  C values[N] = {};
};

template <class T, int N>
TANDEM_DEVICE Numbers<Wide<T>, N> Unpack(const Pack<T, N>& pack) {
  Numbers<Wide<T>, N> numbers;
  TANDEM_UNROLL
  for (int i = 0; i < N; ++i) numbers[i] = pack[i];
  return numbers;
}

template <class T, class C, int N>
TANDEM_DEVICE Pack<T, N> Packed(const Numbers<C, N>& numbers) {
  Pack<T, N> pack;
  TANDEM_UNROLL
  for (int i = 0; i < N; ++i) pack.Set(i, numbers[i]);
  return pack;
}

// From element `at` of a tensor whose wide type is C.
template <class C, int N>
TANDEM_DEVICE Numbers<C, N> LoadAs(DType dtype, const void* tensor, int64_t at, int count = N, int64_t step = 1) {
  Numbers<C, N> numbers;
  VisitStored<C>(dtype, [&](auto zero) {
    using T = decltype(zero);
    numbers = Unpack(Load<T, N>(static_cast<const T*>(tensor) + at, count, step));
  });
  return numbers;
}

// To element `at` of a tensor whose wide type is Family, or which has any type if that is void.
template <class Family, class C, int N>
TANDEM_DEVICE void StoreAs(const Numbers<C, N>& numbers, DType dtype, void* tensor, int64_t at, int count = N) {
  VisitStored<Family>(dtype, [&](auto zero) {
    using T = decltype(zero);
    Store(Packed<T>(numbers), static_cast<T*>(tensor) + at, count);
  });
}

template <class C>
TANDEM_DEVICE C ReadElement(DType dtype, const void* tensor, int64_t at) {
  return LoadAs<C, 1>(dtype, tensor, at)[0];
}

template <class C>
TANDEM_DEVICE void WriteElement(C value, DType dtype, void* tensor, int64_t at) {
  StoreAs<C>(Numbers<C, 1>{{value}}, dtype, tensor, at);
}

// ---- Choosing a kernel's instantiation on the host. Each calls `visit` with a zero. ----

template <class Visitor>
void VisitFloat(DType dtype, const Visitor& visit) {
  if (dtype == DType::kF16) return visit(Float16{});
  if (dtype == DType::kBF16) return visit(BFloat16{});
  return dtype == DType::kF32 ? visit(float{}) : visit(double{});
}

template <class Visitor>
void VisitWide(DType dtype, const Visitor& visit) {
  if (IsFloat(dtype)) return dtype == DType::kF64 ? visit(double{}) : visit(float{});
  return dtype == DType::kU64 ? visit(uint64_t{}) : visit(int64_t{});
}

// For kernels that only move elements.
template <class Visitor>
void VisitBits(DType dtype, const Visitor& visit) {
  if (SizeOf(dtype) == 1) return visit(uint8_t{});
  if (SizeOf(dtype) == 2) return visit(uint16_t{});
  return SizeOf(dtype) == 4 ? visit(uint32_t{}) : visit(uint64_t{});
}

}  // namespace tandem::cuda

#endif  // OPS_CUDA_PACKS_H_
