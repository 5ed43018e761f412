// The 16-bit floating-point types, for storage. They convert to and from float, rounding to nearest even.
#ifndef TANDEM_HALF_H_
#define TANDEM_HALF_H_

#include <cstdint>
#include <cstring>

namespace tandem {
namespace internal {

template <class To, class From>
To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

}  // namespace internal

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto wide = internal::BitCast<uint32_t>(value);
    const bool is_nan = (wide & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<uint16_t>(is_nan ? (wide >> 16) | 0x40U : (wide + 0x7fffU + ((wide >> 16) & 1U)) >> 16);
  }
  operator float() const { return internal::BitCast<float>(static_cast<uint32_t>(bits) << 16); }
};

struct Float16 {
  uint16_t bits;

  Float16() = default;
  explicit Float16(float value) {
    const auto wide = internal::BitCast<uint32_t>(value);
    const uint32_t magnitude = wide & 0x7fffffffU;
    uint32_t narrow = 0;
    if (magnitude > 0x7f800000U) {
      narrow = 0x7e00U;
    } else if (magnitude >= 0x477ff000U) {  // 65520 and above round to infinity.
      narrow = 0x7c00U;
    } else if (magnitude < 0x38800000U) {  // Below 2^-14, adding 0.5 leaves the subnormal's digits in the low bits.
      narrow = internal::BitCast<uint32_t>(internal::BitCast<float>(magnitude) + 0.5F) - 0x3f000000U;
    } else {
      narrow = (magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    }
    bits = static_cast<uint16_t>(((wide >> 16) & 0x8000U) | narrow);
  }
  operator float() const {
    const uint32_t magnitude = bits & 0x7fffU;
    uint32_t wide = (magnitude << 13) + 0x38000000U;
    if (magnitude >= 0x7c00U) wide = (magnitude << 13) | 0x7f800000U;
    if (magnitude < 0x400U) wide = internal::BitCast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    return internal::BitCast<float>(wide | ((bits & 0x8000U) << 16));
  }
};

}  // namespace tandem

#endif  // TANDEM_HALF_H_
