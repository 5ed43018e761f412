// Where windows lie in the planes of an image, once those are padded. A plane is one channel of one image.
#ifndef OPS_CONVOLUTION_PLANES_H_
#define OPS_CONVOLUTION_PLANES_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "ops/convolution/analysis.h"

namespace tandem {

// Offsets within a padded plane, in row-major order. Tap t of window w is at windows[w] + taps[t].
struct PaddedPlane {
  // Whether the tables are small enough to make before the plan is known to fit in memory, and the padding does not
  // dwarf the plane.
  static bool IsModest(const std::vector<Windows>& axes) {
    double plain = 1;
    double padded = 1;
    for (const Windows& axis : axes) {
      plain *= static_cast<double>(axis.length);
      padded *= static_cast<double>(axis.before + axis.length + axis.after);
    }
    return plain > 0 && padded <= 1 << 24 && padded <= 4 * plain + 1024;
  }

  explicit PaddedPlane(const std::vector<Windows>& axes) : row_length(axes.back().length) {
    for (const Windows& axis : axes) {
      const int64_t length = axis.before + axis.length + axis.after;
      const auto extend = [&](std::vector<int64_t>& offsets, int64_t first, int64_t count, int64_t step) {
        std::vector<int64_t> longer;
        for (const int64_t outer : offsets) {
          for (int64_t i = 0; i < count; ++i) longer.push_back(outer * length + first + i * step);
        }
        offsets = std::move(longer);
      };
      extend(rows, axis.before, &axis == &axes.back() ? 1 : axis.length, 1);
      extend(windows, 0, axis.Count(), axis.stride);
      extend(taps, 0, axis.size, axis.dilation);
      size *= length;
    }
  }

  int64_t plain_size() const { return std::ssize(rows) * row_length; }

  // Writes all `size` elements of `padded`.
  template <class T>
  void Pad(const T* plain, T padding, T* padded) const {
    if (plain_size() == size) return static_cast<void>(std::copy_n(plain, size, padded));
    std::fill_n(padded, size, padding);
    for (const int64_t row : rows) {
      std::copy_n(plain, row_length, padded + row);
      plain += row_length;
    }
  }

  int64_t size = 1;
  // The rows of the plane itself run along the last axis.
  int64_t row_length;
  std::vector<int64_t> rows = {0};
  std::vector<int64_t> windows = {0};
  std::vector<int64_t> taps = {0};
};

}  // namespace tandem

#endif  // OPS_CONVOLUTION_PLANES_H_
