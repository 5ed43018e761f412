// The vector loops of pooling and batch norm, for float and double.
#ifndef OPS_CONVOLUTION_PLANE_LOOPS_H_
#define OPS_CONVOLUTION_PLANE_LOOPS_H_

#include <cstdint>
#include <span>

namespace tandem {

// A row of windows: tap t of window i is first[i * stride + taps[t]].
template <class T>
struct WindowRow {
  // So many elements after the last window may be read too.
  static constexpr int64_t kSlack = 32;

  const T* first;
  int64_t count;
  int64_t stride;
  std::span<const int64_t> taps;
};

template <class T>
struct PlaneLoops {
  // Adds the sums of w and of w (x - center) to totals[0] and totals[1]. If `weights` is null, w is x - center.
  static void AddSums(int64_t n, const T* x, T center, const T* weights, double* totals);
  // y = (x - center) factor + bias, rounded at each step. `y` may be `x`.
  static void Affine(int64_t n, const T* x, T center, T factor, T bias, T* y);
  // Gives each window's first maximum or, if `gives_taps`, the number of its tap. NaN counts as the greatest value.
  static void Maxima(const WindowRow<T>& row, bool gives_taps, T* results);
};

}  // namespace tandem

#endif  // OPS_CONVOLUTION_PLANE_LOOPS_H_
