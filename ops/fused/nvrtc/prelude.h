// What the kernels' shared headers ask of the standard library, the SDK and the GPU, for NVRTC, which has none of those
// headers. Only NVRTC reads this file.
#ifndef OPS_FUSED_NVRTC_PRELUDE_H_
#define OPS_FUSED_NVRTC_PRELUDE_H_

using int8_t = signed char;
using uint8_t = unsigned char;
using int16_t = short;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned int;
using int64_t = long;
using uint64_t = unsigned long;
using uintptr_t = unsigned long;

namespace std {

template <class A, class B>
inline constexpr bool is_same_v = false;
template <class A>
inline constexpr bool is_same_v<A, A> = true;

template <class T, class... Options>
inline constexpr bool kIsOneOf = (is_same_v<T, Options> || ...);
template <class T>
inline constexpr bool is_void_v = is_same_v<T, void>;
template <class T>
inline constexpr bool is_floating_point_v = kIsOneOf<T, float, double>;
template <class T>
inline constexpr bool is_signed_v = kIsOneOf<T, int8_t, int16_t, int32_t, int64_t, float, double>;
template <class T>
inline constexpr bool is_integral_v =
    kIsOneOf<T, bool, int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t>;

template <bool kCondition, class IfTrue, class IfFalse>
struct conditional {
  using type = IfTrue;
};
template <class IfTrue, class IfFalse>
struct conditional<false, IfTrue, IfFalse> {
  using type = IfFalse;
};
template <bool kCondition, class IfTrue, class IfFalse>
using conditional_t = typename conditional<kCondition, IfTrue, IfFalse>::type;

// For integers.
template <class T>
struct numeric_limits {
  static constexpr T max() { return static_cast<T>(~0UL >> (64 - 8 * sizeof(T) + is_signed_v<T>)); }
  static constexpr T min() { return is_signed_v<T> ? static_cast<T>(~max()) : T{0}; }
};
static_assert(numeric_limits<int8_t>::min() == -128 && numeric_limits<uint8_t>::max() == 255);

using ::cos, ::erf, ::exp, ::fabs, ::floor, ::fma, ::fmod, ::log, ::pow, ::sin, ::sqrt, ::tanh;
static_assert(is_same_v<decltype(exp(1.0F)), float> && is_same_v<decltype(fma(1.0F, 1.0F, 1.0F)), float>);

}  // namespace std

#define TANDEM_DEVICE __device__ __forceinline__
// The op is a constant here, so only its own code is left.
#define TANDEM_DEVICE_CALL TANDEM_DEVICE
#define TANDEM_UNROLL _Pragma("unroll")

namespace tandem {

enum class DType : int32_t { kBool, kI8, kU8, kI16, kI32, kU32, kI64, kU64, kF16, kBF16, kF32, kF64 };
// Named only by templates that choose kernels on the host.
int64_t SizeOf(DType dtype);
bool IsFloat(DType dtype);

struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

namespace cuda {

TANDEM_DEVICE int64_t FirstItem() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
TANDEM_DEVICE int64_t ItemStride() { return int64_t{gridDim.x} * blockDim.x; }

template <int kWords>
struct alignas(4 * kWords) Words {
  uint32_t at[kWords];
};

template <int kWords>
TANDEM_DEVICE void LoadWords(const void* from, uint32_t* words) {
  const Words<kWords> all = *static_cast<const Words<kWords>*>(from);
  for (int i = 0; i < kWords; ++i) words[i] = all.at[i];
}

template <int kWords>
TANDEM_DEVICE void StoreWords(const uint32_t* words, void* to) {
  Words<kWords> all;
  for (int i = 0; i < kWords; ++i) all.at[i] = words[i];
  *static_cast<Words<kWords>*>(to) = all;
}

TANDEM_DEVICE float FromFloat16Bits(uint16_t bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

TANDEM_DEVICE uint16_t ToFloat16Bits(float x) {
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

TANDEM_DEVICE uint16_t ToBFloat16Bits(float x) {
  uint16_t bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

}  // namespace cuda
}  // namespace tandem

#endif  // OPS_FUSED_NVRTC_PRELUDE_H_
