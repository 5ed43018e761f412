#include "ops/common/convert.h"

#include <algorithm>
#include <type_traits>

#include "ops/common/scalars.h"
#include "ops/common/tasks.h"

namespace tandem {
namespace {

template <class T>
constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

template <class T>
using Wide = std::conditional_t<kIsHalf<T>, float,
                                std::conditional_t<std::is_integral_v<T> && !std::is_same_v<T, uint64_t>, int64_t, T>>;

template <class To, class From>
To Convert(From value) {
  if constexpr (kIsHalf<To>) {
    return To(static_cast<float>(value));
  } else {
    return CastNumber<To>(value);
  }
}

template <class From, class To>
void ConvertAll(const void* from, void* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) static_cast<To*>(to)[i] = Convert<To>(static_cast<const From*>(from)[i]);
}

template <class From>
auto NarrowingLoop(DType to) {
  return VisitDType(to, [](auto zero) { return &ConvertAll<From, decltype(zero)>; });
}

}  // namespace

DType ComputeType(DType dtype) {
  return VisitDType(dtype, [](auto zero) { return DTypeOf<Wide<decltype(zero)>>(); });
}

Conversion::Conversion(DType from, DType to) : from_size_(SizeOf(from)), to_size_(SizeOf(to)) {
  VisitDType(from, [&](auto zero) {
    using From = decltype(zero);
    if (from != ComputeType(from)) widen_ = &ConvertAll<From, Wide<From>>;
    if (widen_ == nullptr || to != ComputeType(from)) narrow_ = NarrowingLoop<Wide<From>>(to);
  });
}

void Conversion::operator()(const void* from, void* to, int64_t count) const {
  if (widen_ == nullptr) return narrow_(from, to, count);
  if (narrow_ == nullptr) return widen_(from, to, count);
  constexpr int64_t kBlock = 512;
  alignas(64) char wide[kBlock * 8];
  for (int64_t done = 0; done < count; done += kBlock) {
    const int64_t length = std::min(kBlock, count - done);
    widen_(static_cast<const char*>(from) + done * from_size_, wide, length);
    narrow_(wide, static_cast<char*>(to) + done * to_size_, length);
  }
}

void Conversion::operator()(const Launch& launch, const void* from, void* to, int64_t count) const {
  ParallelRanges(launch, count, kElementsPerTask, [&](int64_t begin, int64_t end, int) {
    (*this)(static_cast<const char*>(from) + begin * from_size_, static_cast<char*>(to) + begin * to_size_,
            end - begin);
  });
}

}  // namespace tandem
