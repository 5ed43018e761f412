// max_pool(x), and the two ops of its gradient. max_pool_taps(x) gives the number of each window's first maximum, in
// row-major order, and max_pool_grad(taps, dy) sends the window's whole gradient there, as PyTorch does. NaN counts as
// the greatest value. The padding is minus infinity, and so may take the gradient of a window that has nothing greater.
//
// The taps are a value of their own so that a check can have its float64 runs break near ties as the float32 run did.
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

std::vector<Windows> PoolAxes(Op op) {
  const Shape lengths = op.is("max_pool_grad") ? PerAxis(op, "lengths", {}) : SpatialDims(op.operand(0));
  return AxesOf(op, lengths, PerAxis(op, "window", {}));
}

// Checks the attributes, and gives the shape that has an element for each window.
Shape PooledShape(Op op) {
  const Value first = op.operand(0);
  Require(first.rank() >= 3, "expected a batch, channels and spatial axes, but got ", first.type());
  Shape shape = {first.dim(0), first.dim(1)};
  int64_t taps = 1;
  for (const Windows& axis : PoolAxes(op)) {
    Require(axis.size >= 1 && axis.size <= INT32_MAX / taps, "the 'window' ", op.get<Shape>("window"),
            " must have from 1 to ", INT32_MAX, " elements");
    taps *= axis.size;
    shape.push_back(axis.Count());
  }
  return shape;
}

Types InferPool(Op op) {
  RequireOperands(op, 1);
  RequireFloat(op.operand(0).dtype());
  const Type type{op.is("max_pool") ? op.operand(0).dtype() : DType::kI32, PooledShape(op)};
  type.Validate();
  return {type};
}

Types InferPoolGrad(Op op) {
  RequireOperands(op, 2);
  RequireFloat(op.operand(1).dtype());
  const Shape pooled = PooledShape(op);
  Require(Compatible(op.operand(0).type(), Type{DType::kI32, pooled}) && Compatible(op.operand(1).shape(), pooled),
          "expected i32 taps and a gradient, both of the shape ", pooled, ", but got ", op.operand(0).type(), " and ",
          op.operand(1).type());
  Type image{op.operand(1).dtype(), {pooled[0], pooled[1]}};
  for (const Windows& axis : PoolAxes(op)) image.shape.push_back(axis.length);
  image.Validate();
  return {image};
}

constexpr double kPoolPadding = -std::numeric_limits<double>::infinity();

Value PoolWindows(Value x, int axis, const Windows& along, double padding) {
  if (along.before + along.after > 0) x = Pad(x, axis, along.before, along.after, padding);
  return Unfold(x, axis, along.size, along.stride, along.dilation);
}

// 0, `step`, 2 `step` and so on, to broadcast along `axis` of a tensor of `rank` dimensions.
Value TapNumbers(Program program, int64_t count, int64_t step, int axis, int rank) {
  Shape line(rank - axis, 1);
  line[0] = count;
  const Value numbers = Iota(program, {DType::kI32, line}, 0);
  return numbers * Scalar(numbers, static_cast<double>(step));
}

Values DecomposePool(Op op, const Values& operands) {
  const std::vector<Windows> axes = PoolAxes(op);
  Value x = operands[0];
  for (int axis = x.rank() - 1; axis >= 2; --axis) x = Max(PoolWindows(x, axis, axes[axis - 2], kPoolPadding), {axis});
  return {x};
}

// Goes an axis at a time, and keeps the least tap among the maxima so far.
Values DecomposePoolTaps(Op op) {
  const std::vector<Windows> axes = PoolAxes(op);
  Value x = Widen(op.operand(0));
  Value first;
  int64_t step = 1;
  for (int axis = x.rank() - 1; axis >= 2; --axis) {
    const Windows& along = axes[axis - 2];
    const Value windows = PoolWindows(x, axis, along, kPoolPadding);
    const Value maxima = Max(windows, {axis}, true);
    Value taps = TapNumbers(op.program(), along.size, step, axis, windows.rank());
    if (first) taps = taps + PoolWindows(first, axis, along, 0);
    const Value is_maximum = Or(Equal(windows, maxima), Not(Equal(windows, windows)));
    first = Min(Select(is_maximum, taps, Scalar(taps, INT32_MAX)), {axis});
    if (axis > 2) x = Squeeze(maxima, axis);
    step *= along.size;
  }
  return {first};
}

// Each spatial axis gets one before it for the taps, as `fold` expects.
Values DecomposePoolGrad(Op op, const Values& operands) {
  const std::vector<Windows> axes = PoolAxes(op);
  const int count = static_cast<int>(axes.size());
  Value chosen = operands[0];
  Value gradient = operands[1];
  Value taps;
  int64_t step = 1;
  for (int i = count - 1; i >= 0; --i) {
    chosen = Unsqueeze(chosen, 2 + i);
    gradient = Unsqueeze(gradient, 2 + i);
    const Value along = TapNumbers(op.program(), axes[i].size, step, 2 + 2 * i, 2 + 2 * count);
    taps = taps ? taps + along : along;
    step *= axes[i].size;
  }
  gradient = Select(Equal(chosen, taps), gradient, Scalar(gradient, 0));
  for (int i = 0; i < count; ++i) gradient = Fold(gradient, 2 + i, axes[i]);
  return {gradient};
}

Values DifferentiatePool(const GradientRequest& request) {
  const Value x = request.op.operand(0);
  Attrs attrs;
  for (const char* name : {"window", "strides", "dilations", "before", "after"}) attrs.set(name, request.op.attr(name));
  const Value taps = Build("max_pool_taps", x, {}, attrs).result();
  attrs.set("lengths", SpatialDims(x));
  return Build("max_pool_grad", taps, {request.result_gradients[0]}, attrs).results();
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

// Works on a plane at a time, in a padded copy.
template <class T>
class MaxPooler {
 public:
  explicit MaxPooler(const std::vector<Windows>& axes)
      : plane_(axes), width_(axes.back().Count()), stride_(axes.back().stride) {}

  int64_t image_size() const { return plane_.plain_size(); }
  // For the padded plane, and a row of taps.
  int64_t scratch_size() const { return plane_.size + WindowRow<T>::kSlack + width_; }

  void Maxima(const Launch& launch, int64_t index, T* scratch) const {
    plane_.Pad(launch.operand<T>(0) + index * image_size(), static_cast<T>(kPoolPadding), scratch);
    for (int64_t first = 0; first < pooled_size(); first += width_) {
      PlaneLoops<T>::Maxima(RowFrom(first, scratch), false, launch.result<T>() + index * pooled_size() + first);
    }
  }

  // A modest plane has at most 2^24 taps, whose numbers are exact in a float.
  void Taps(const Launch& launch, int64_t index, T* scratch) const {
    T* row = scratch + plane_.size + WindowRow<T>::kSlack;
    int32_t* taps = launch.result<int32_t>() + index * pooled_size();
    plane_.Pad(launch.operand<T>(0) + index * image_size(), static_cast<T>(kPoolPadding), scratch);
    for (int64_t first = 0; first < pooled_size(); first += width_) {
      PlaneLoops<T>::Maxima(RowFrom(first, scratch), true, row);
      std::transform(row, row + width_, taps + first, [](T tap) { return static_cast<int32_t>(tap); });
    }
  }

  // A number that is no tap's sends the gradient nowhere.
  void Gradient(const Launch& launch, int64_t index, T* scratch) const {
    const int32_t* taps = launch.operand<int32_t>(0) + index * pooled_size();
    const T* dy = launch.operand<T>(1) + index * pooled_size();
    std::fill_n(scratch, plane_.size, T{0});
    for (int64_t i = 0; i < pooled_size(); ++i) {
      if (taps[i] >= 0 && taps[i] < std::ssize(plane_.taps)) scratch[plane_.windows[i] + plane_.taps[taps[i]]] += dy[i];
    }
    T* dx = launch.result<T>() + index * image_size();
    for (const int64_t row : plane_.rows) dx = std::copy_n(scratch + row, plane_.row_length, dx);
  }

 private:
  int64_t pooled_size() const { return std::ssize(plane_.windows); }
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
  const auto work = op.is("max_pool")        ? &MaxPooler<T>::Maxima
                    : op.is("max_pool_taps") ? &MaxPooler<T>::Taps
                                             : &MaxPooler<T>::Gradient;
  setup.set_workspace_bytes(setup.thread_count() * pooler.scratch_size() * sizeof(T));
  return [pooler, work, planes = op.operand(0).dim(0) * op.operand(0).dim(1)](const Launch& launch) {
    ParallelRanges(launch, planes, ItemsPerTask(pooler.image_size()), [&](int64_t begin, int64_t end, int thread) {
      T* scratch = launch.workspace<T>() + thread * pooler.scratch_size();
      for (int64_t plane = begin; plane < end; ++plane) (pooler.*work)(launch, plane, scratch);
    });
  };
}

Kernel PreparePoolTaps(const KernelSetup& setup) {
  const DType dtype = setup.op().operand(0).dtype();
  if (dtype == DType::kF32) return PreparePool<float>(setup);
  return dtype == DType::kF64 ? PreparePool<double>(setup) : nullptr;
}

}  // namespace

void AddPoolingOps(Registrar& registrar) {
  AddComposite(registrar, {"max_pool", "The maximum of each `window` of a batch of images.", InferPool, DecomposePool,
                           DescribePool, PreparePool<float>, PreparePool<double>, DifferentiatePool});

  AddOp(registrar, "max_pool_taps", "Where in each `window` its first maximum is.", InferPool);
  AddKernel(registrar, "cpu", "max_pool_taps", PreparePoolTaps);
  AddDecomposition(registrar, "max_pool_taps", DecomposePoolTaps);
  AddShardingRule(registrar, "max_pool_taps", DescribePool);

  AddComposite(registrar, {"max_pool_grad", "The gradient of max_pool, from what max_pool_taps gives.", InferPoolGrad,
                           DecomposePoolGrad, DescribePool, PreparePool<float>, PreparePool<double>});
}

}  // namespace tandem
