// Vector loops over rows of `n` floats or doubles. A result may be one of the operands.
#ifndef OPS_NN_ROW_LOOPS_H_
#define OPS_NN_ROW_LOOPS_H_

#include <cstdint>

namespace tandem {

// A log-sum-exp is taken to be off by at most this many epsilons of its size, and by at most the second number.
inline constexpr double kLseRoundings = 4;
inline constexpr double kMostLseRounding = 1.0 / 16;

template <class T>
struct RowLoops {
  // For this processor.
  static const RowLoops& Get();

  // sum += x.
  void (*accumulate)(int64_t n, const T* x, T* sum);
  // y = scale * y + x.
  void (*scale_and_add)(int64_t n, T scale, const T* x, T* y);

  // Minus infinity for an empty row.
  T (*log_sum_exp)(int64_t n, const T* x);
  // y = softmax(scale * x), for a positive scale. Returns log_sum_exp(scale * x).
  T (*softmax)(int64_t n, const T* x, T scale, T* y);
  // y = factor * exp(scale * x - shift).
  void (*scaled_exp)(int64_t n, const T* x, T scale, T shift, T factor, T* y);
  // The gradient of the x of `softmax`, given those of its two results.
  void (*softmax_grad)(int64_t n, const T* y, const T* dy, T dlse, T scale, T* dx);
  // Turns x into `scaled_exp` with the shift `lse`, and dy into `softmax_grad`. The row may be a part of a softmax's.
  void (*softmax_grad_from_lse)(int64_t n, T scale, T lse, T dlse, T* x, T* dy);

  // Layer norm, or RMS norm if `bias` is null.
  void (*normalize)(int64_t n, const T* x, const T* gain, const T* bias, double epsilon, T* y);
  // Adds to `dgain` and `dbias`. For RMS norm, `dbias` is null.
  void (*normalize_grad)(int64_t n, const T* x, const T* gain, const T* dy, double epsilon, T* dx, T* dgain, T* dbias);

  // Turns the pairs (x[i], x[n + i]) of a row of 2n elements.
  void (*rotate)(int64_t n, const T* x, const T* cos, const T* sin, T* y);
};

}  // namespace tandem

#endif  // OPS_NN_ROW_LOOPS_H_
