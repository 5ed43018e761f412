// What the kernels of all devices read from unfold and fold.
#ifndef OPS_CONVOLUTION_ANALYSIS_H_
#define OPS_CONVOLUTION_ANALYSIS_H_

#include "tandem/ir.h"

namespace tandem {

// The windows along one axis. Element k of window i is at i * stride + k * dilation - before.
struct Windows {
  int64_t length;
  int64_t size;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t after = 0;

  // How many fit. Throws if none does, or a number is out of range.
  int64_t Count() const {
    constexpr int64_t kMost = INT32_MAX;
    Require(stride >= 1 && stride <= kMost && dilation >= 1 && dilation <= kMost, "the stride ", stride,
            " and the dilation ", dilation, " must be from 1 to ", kMost);
    Require(before >= 0 && before <= kMost && after >= 0 && after <= kMost, "the padding ", before, " and ", after,
            " must be from 0 to ", kMost);
    if (length == kUnknownDim || size == kUnknownDim) return kUnknownDim;
    Require(size >= 1 && size <= kMost, "a window's size must be from 1 to ", kMost, ", not ", size);
    const int64_t span = (size - 1) * dilation + 1;
    Require(length >= 0 && length <= INT64_MAX / 2 && span <= before + length + after, "a window that spans ", span,
            " elements does not fit a length of ", length, " with ", before + after, " of padding");
    return (before + length + after - span) / stride + 1;
  }
};

// The axis that is unfolded, or that the two folded ones become.
inline int WindowAxis(Op op) {
  return NormalizeAxis(op.get<int64_t>("axis"), op.operand(0).rank() - (op.is("fold") ? 1 : 0));
}

inline Windows WindowsOf(Op op) {
  const int64_t dim = op.operand(0).dim(WindowAxis(op));
  const bool folds = op.is("fold");
  return {folds ? op.get<int64_t>("length") : dim, folds ? dim : op.get<int64_t>("size"), op.get<int64_t>("stride", 1),
          op.get<int64_t>("dilation", 1)};
}

// The strides with which an operand of unfold, which has these, is its result.
inline Shape UnfoldedStrides(Op op, Shape strides) {
  const Windows windows = WindowsOf(op);
  const auto axis = strides.begin() + WindowAxis(op);
  const int64_t step = *axis;
  *axis = windows.Count() == 1 ? 0 : step * windows.stride;
  strides.insert(axis, windows.size == 1 ? 0 : step * windows.dilation);
  return strides;
}

}  // namespace tandem

#endif  // OPS_CONVOLUTION_ANALYSIS_H_
