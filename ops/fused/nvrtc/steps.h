// The steps that a generated kernel is made of. Each works on N neighbouring elements, and rounds as its own op would.
#ifndef OPS_FUSED_NVRTC_STEPS_H_
#define OPS_FUSED_NVRTC_STEPS_H_

#include "ops/cuda/packs.h"
#include "ops/elementwise/cuda/element_math.h"

namespace tandem::cuda {

template <class T, int N>
TANDEM_DEVICE auto LoadStep(const void* tensor, int64_t at, int count, int64_t step) {
  return Unpack(Load<T, N>(static_cast<const T*>(tensor) + at, count, step));
}

template <class T, class C, int N>
TANDEM_DEVICE void StoreStep(const Numbers<C, N>& numbers, void* tensor, int64_t at, int count) {
  Store(Packed<T>(numbers), static_cast<T*>(tensor) + at, count);
}

template <class T, int N>
TANDEM_DEVICE auto FillStep(uint64_t bits) {
  Pack<T, N> pack;
  TANDEM_UNROLL
  for (int i = 0; i < N; ++i) pack.SetBits(i, static_cast<BitsOf<T>>(bits));
  return Unpack(pack);
}

template <class T, class C, int N>
TANDEM_DEVICE auto CastStep(const Numbers<C, N>& numbers) {
  Numbers<Wide<T>, N> cast;
  TANDEM_UNROLL
  for (int i = 0; i < N; ++i) cast[i] = Widen(Narrow<T>(numbers[i]));
  return cast;
}

// An op with one operand ignores `b`. The two doubles come as bits, since they may be infinite.
template <class T, class C, int N>
TANDEM_DEVICE auto MapStep(int op, uint64_t scale, uint64_t bias, Numbers<C, N> a, const Numbers<C, N>& b) {
  Apply(static_cast<ElementOp>(op), Affine{Reinterpret<double>(scale), Reinterpret<double>(bias)}, a, b);
  return CastStep<T>(a);
}

template <class C, int N>
TANDEM_DEVICE auto SelectStep(const Numbers<int64_t, N>& condition, Numbers<C, N> a, const Numbers<C, N>& b) {
  TANDEM_UNROLL
  for (int i = 0; i < N; ++i) a[i] = condition[i] != 0 ? a[i] : b[i];
  return a;
}

}  // namespace tandem::cuda

#endif  // OPS_FUSED_NVRTC_STEPS_H_
