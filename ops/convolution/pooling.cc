// max_pool(x) and max_pool_grad(x, dy). The first of a window's equal maxima takes its whole gradient, as in PyTorch.
// NaN counts as the greatest value, and the padding is minus infinity.
#include <algorithm>
#include <limits>

#include "ops/common/checks.h"
#include "ops/common/tasks.h"
#include "ops/convolution/convolution.h"
#include "ops/convolution/plane_loops.h"
#include "ops/convolution/planes.h"
#include "ops/nn/composite.h"
#include "tandem/ops/convolution.h"
#include "tandem/ops/creation.h"

namespace tandem {
namespace {

std::vector<Windows> PoolAxes(Op op) { return AxesOf(op, SpatialDims(op.operand(0)), PerAxis(op, "window", {})); }

Types InferPool(Op op) {
  RequireOperands(op, op.is("max_pool") ? 1 : 2);
  const Type image = op.operand(0).type();
  RequireFloat(image.dtype);
  Require(image.rank() >= 3, "expected a batch, channels and spatial axes, but got ", image);
  Type pooled{image.dtype, {image.shape[0], image.shape[1]}};
  for (const Windows& axis : PoolAxes(op)) {
    Require(axis.size >= 1, "each number in 'window' must be at least 1, not ", axis.size);
    pooled.shape.push_back(axis.Count());
  }
  pooled.Validate();
  if (op.is("max_pool")) return {pooled};
  Require(Compatible(op.operand(1).type(), pooled), "the result's gradient must be ", pooled, ", not ",
          op.operand(1).type());
  return {image};
}

Value PoolWindows(Value x, int axis, const Windows& along) {
  if (along.before + along.after > 0) {
    x = Pad(x, axis, along.before, along.after, -std::numeric_limits<double>::infinity());
  }
  return Unfold(x, axis, along.size, along.stride, along.dilation);
}

// Both decompositions go an axis at a time. Starting from the last finds the first maximum in row-major order.
Values DecomposePool(Op op, const Values& operands) {
  const std::vector<Windows> axes = PoolAxes(op);
  Value x = operands[0];
  for (int axis = x.rank() - 1; axis >= 2; --axis) x = Max(PoolWindows(x, axis, axes[axis - 2]), {axis});
  return {x};
}

// Whether each element is the first along `axis` to be its window's maximum.
Value IsFirstMaximum(Value windows, Value maxima, int axis) {
  Shape line(windows.rank() - axis, 1);
  line[0] = windows.dim(axis);
  const Value taps = Iota(windows.program(), {DType::kI64, line}, 0);
  const Value is_maximum = Or(Equal(windows, maxima), Not(Equal(windows, windows)));
  return Equal(taps, Min(Select(is_maximum, taps, Scalar(taps, static_cast<double>(line[0]))), {axis}, true));
}

Values DecomposePoolGrad(Op op, const Values& operands) {
  const std::vector<Windows> axes = PoolAxes(op);
  Value x = operands[0];
  Values is_chosen(x.rank());
  for (int axis = x.rank() - 1; axis >= 2; --axis) {
    const Value windows = PoolWindows(x, axis, axes[axis - 2]);
    const Value maxima = Max(windows, {axis}, true);
    is_chosen[axis] = IsFirstMaximum(windows, maxima, axis);
    if (axis > 2) x = Squeeze(maxima, axis);
  }
  Value gradient = operands[1];
  for (int axis = 2; axis < x.rank(); ++axis) {
    gradient = Fold(Select(is_chosen[axis], Unsqueeze(gradient, axis), Scalar(gradient, 0)), axis, axes[axis - 2]);
  }
  return {gradient};
}

Values DifferentiatePool(const GradientRequest& request) {
  Attrs attrs;
  for (const char* name : {"window", "strides", "dilations", "before", "after"}) attrs.set(name, request.op.attr(name));
  return Build("max_pool_grad", request.op.operand(0), {request.result_gradients[0]}, attrs).results();
}

// The batch and the channels may be split.
ShardingRule DescribePool(Op op) {
  ShardingRule rule;
  ShardingRule::TensorFactors factors = rule.AddFactors({op.operand(0).dim(0), op.operand(0).dim(1)});
  factors.resize(op.operand(0).rank());
  rule.operands.assign(op.operand_count(), factors);
  rule.results = {factors};
  if (op.is("max_pool_grad")) rule.linear = {{1}};
  return rule;
}

// Pools a plane at a time, in a padded copy.
template <class T>
class MaxPooler {
 public:
  explicit MaxPooler(const std::vector<Windows>& axes)
      : plane_(axes), width_(axes.back().Count()), stride_(axes.back().stride) {}

  int64_t image_size() const { return plane_.plain_size(); }
  int64_t pooled_size() const { return std::ssize(plane_.windows); }
  // For the padded image, its padded gradient, and a row of taps.
  int64_t scratch_size() const { return 2 * plane_.size + width_ + WindowRow<T>::kSlack; }

  void Pool(const T* image, T* pooled, T* scratch) const {
    plane_.Pad(image, -std::numeric_limits<T>::infinity(), scratch);
    for (int64_t first = 0; first < pooled_size(); first += width_) {
      PlaneLoops<T>::Maxima(RowFrom(first, scratch), false, pooled + first);
    }
  }

  void Spread(const T* image, const T* pooled_gradient, T* gradient, T* scratch) const {
    T* sums = scratch + plane_.size;
    T* taps = sums + plane_.size;
    plane_.Pad(image, -std::numeric_limits<T>::infinity(), scratch);
    std::fill_n(sums, plane_.size, T{0});
    for (int64_t first = 0; first < pooled_size(); first += width_) {
      // A modest plane's offsets are below 2^24, and so exact in a float.
      PlaneLoops<T>::Maxima(RowFrom(first, scratch), true, taps);
      T* row = sums + plane_.windows[first];
      for (int64_t i = 0; i < width_; ++i)
        row[i * stride_ + static_cast<int64_t>(taps[i])] += pooled_gradient[first + i];
    }
    for (const int64_t row : plane_.rows) gradient = std::copy_n(sums + row, plane_.row_length, gradient);
  }

 private:
  WindowRow<T> RowFrom(int64_t window, const T* padded) const {
    return {padded + plane_.windows[window], width_, stride_, plane_.taps};
  }

  PaddedPlane plane_;
  int64_t width_;
  int64_t stride_;
};

template <class T>
Kernel PreparePool(const KernelSetup& setup) {
  const Op op = setup.op();
  const std::vector<Windows> axes = PoolAxes(op);
  if (!PaddedPlane::IsModest(axes)) return setup.Decline("the padded image is empty, vast or mostly padding");
  const MaxPooler<T> pooler(axes);
  setup.set_workspace_bytes(setup.thread_count() * pooler.scratch_size() * sizeof(T));
  const int64_t planes = op.operand(0).dim(0) * op.operand(0).dim(1);
  return [pooler, planes, is_gradient = op.is("max_pool_grad")](const Launch& launch) {
    ParallelRanges(launch, planes, ItemsPerTask(pooler.image_size()), [&](int64_t begin, int64_t end, int thread) {
      T* scratch = launch.workspace<T>() + thread * pooler.scratch_size();
      for (int64_t plane = begin; plane < end; ++plane) {
        const int64_t in_image = plane * pooler.image_size();
        const int64_t in_pooled = plane * pooler.pooled_size();
        if (is_gradient) {
          pooler.Spread(launch.operand<T>(0) + in_image, launch.operand<T>(1) + in_pooled,
                        launch.result<T>() + in_image, scratch);
        } else {
          pooler.Pool(launch.operand<T>(0) + in_image, launch.result<T>() + in_pooled, scratch);
        }
      }
    });
  };
}

}  // namespace

void AddPoolingOps(Registrar& registrar) {
  AddComposite(registrar, {"max_pool", "The maximum of each `window` of a batch of images.", InferPool, DecomposePool,
                           DescribePool, PreparePool<float>, PreparePool<double>, DifferentiatePool});
  AddComposite(registrar, {"max_pool_grad", "The gradient of max_pool.", InferPool, DecomposePoolGrad, DescribePool,
                           PreparePool<float>, PreparePool<double>});
}

}  // namespace tandem
