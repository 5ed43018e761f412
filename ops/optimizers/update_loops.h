// The optimizers' updates of `n` floats or doubles, each in one pass. An array's next state may be the array itself.
#ifndef OPS_OPTIMIZERS_UPDATE_LOOPS_H_
#define OPS_OPTIMIZERS_UPDATE_LOOPS_H_

#include <cstdint>

#include "ops/optimizers/options.h"

namespace tandem {

// What AdamW's corrections of bias come to at one step.
struct AdamWRates {
  // lr / (1 - beta1^step).
  double step_size;
  // 1 / sqrt(1 - beta2^step).
  double correction;
};

template <class T>
struct Updated {
  const T* now;
  T* next;
};

// `step` counts from 1.
template <class T>
struct UpdateLoops {
  static void Sgd(int64_t n, const SgdOptions& options, const T* gradient, Updated<T> weight);
  static void Momentum(int64_t n, const SgdOptions& options, int64_t step, const T* gradient, Updated<T> weight,
                       Updated<T> buffer);
  static void AdamW(int64_t n, const AdamWOptions& options, AdamWRates rates, const T* gradient, Updated<T> weight,
                    Updated<T> mean, Updated<T> square);
};

}  // namespace tandem

#endif  // OPS_OPTIMIZERS_UPDATE_LOOPS_H_
