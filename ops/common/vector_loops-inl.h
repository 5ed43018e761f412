// Vector loops whose tails run the same code as their bodies, so a result does not depend on an element's position.
//
// A source file with vector code is compiled once for each instruction set. It should include no SDK header, which
// keeps it quick to compile, and be laid out like ops/elementwise/float_loops.cc:
//
//   #undef HWY_TARGET_INCLUDE
//   #define HWY_TARGET_INCLUDE "ops/family/loops.cc"
//   #include "hwy/foreach_target.h"
//   // Only then hwy/highway.h and the -inl.h files.
#if defined(OPS_COMMON_VECTOR_LOOPS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OPS_COMMON_VECTOR_LOOPS_INL_H_
#undef OPS_COMMON_VECTOR_LOOPS_INL_H_
#else
#define OPS_COMMON_VECTOR_LOOPS_INL_H_
#endif

#include <cstdint>

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tandem::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vector = hn::Vec<Tag<T>>;
template <class T>
inline constexpr int64_t kLanes = hn::MaxLanes(Tag<T>());

template <class T>
HWY_INLINE Vector<T> All(double value) {
  return hn::Set(Tag<T>(), static_cast<T>(value));
}

// The first `count` lanes; the others are zeros. Not inlined, as it is long where there are no masked loads.
template <class T>
HWY_NOINLINE Vector<T> LoadTail(const T* from, int64_t count) {
  return hn::LoadN(Tag<T>(), from, count);
}
template <class T>
HWY_NOINLINE void StoreTail(Vector<T> values, T* to, int64_t count) {
  hn::StoreN(values, Tag<T>(), to, count);
}

// out[i] = function(in[i]...), where `function` takes and gives vectors. `out` may be one of `in`.
template <class T, class Function, class... In>
HWY_INLINE void MapVectors(int64_t count, T* out, Function function, const In*... in) {
  const Tag<T> d;
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) hn::StoreU(function(hn::LoadU(d, in + i)...), d, out + i);
  if (i < count) StoreTail(function(LoadTail(in + i, count - i)...), out + i, count - i);
}

// MapVectors for a function that is one long chain of operations, of which the processor cannot overlap enough by
// itself. The compiler interleaves four, if the source is built with INTERLEAVE of simd.bzl.
template <class T, class Function, class... In>
HWY_INLINE void MapLongChains(int64_t count, T* out, Function function, const In*... in) {
  const Tag<T> d;
  constexpr int kWays = 4;
  int64_t i = 0;
  // The longer code is kept to where the speed counts.
  if constexpr (sizeof(T) == 4 && HWY_TARGET <= HWY_AVX2) {
    for (; i + kWays * kLanes<T> <= count; i += kWays * kLanes<T>) {
      Vector<T> results[kWays];
#pragma GCC unroll 4
      for (int way = 0; way < kWays; ++way) results[way] = function(hn::LoadU(d, in + i + way * kLanes<T>)...);
#pragma GCC unroll 4
      for (int way = 0; way < kWays; ++way) hn::StoreU(results[way], d, out + i + way * kLanes<T>);
    }
  }
  MapVectors(count - i, out + i, function, (in + i)...);
}

}  // namespace tandem::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // OPS_COMMON_VECTOR_LOOPS_INL_H_
