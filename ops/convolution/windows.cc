// The primitives unfold and fold, which are each other's gradient.
#include <algorithm>

#include "ops/common/checks.h"
#include "ops/common/copy.h"
#include "ops/common/tasks.h"
#include "ops/convolution/convolution.h"
#include "tandem/op_definition.h"
#include "tandem/ops/convolution.h"
#include "tandem/sharding_rule.h"

namespace tandem {
namespace {

Types UnfoldTypes(Op op) {
  RequireOperands(op, 1);
  const Windows windows = WindowsOf(op);
  Require(windows.size >= 1, "'size' must be at least 1, not ", windows.size);
  Type type = op.operand(0).type();
  type.shape[WindowAxis(op)] = windows.Count();
  type.shape.insert(type.shape.begin() + WindowAxis(op), windows.size);
  type.Validate();
  return {type};
}

Types FoldTypes(Op op) {
  RequireOperands(op, 1);
  Type type = op.operand(0).type();
  RequireFloat(type.dtype);
  const Windows windows = WindowsOf(op);
  Require(windows.length >= 1, "'length' must be at least 1, not ", windows.length);
  const auto count = type.shape.erase(type.shape.begin() + WindowAxis(op));
  Require(Compatible(*count, windows.Count()), "a 'length' of ", windows.length, " has ", windows.Count(),
          " windows, not ", *count);
  *count = windows.length;
  type.Validate();
  return {type};
}

// Every axis but that of the windows may be split.
ShardingRule WindowRule(Op op) {
  const bool folds = op.is("fold");
  const Shape shape = (folds ? op.result() : op.operand(0)).shape();
  ShardingRule rule;
  ShardingRule::TensorFactors factors(shape.size());
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (axis != WindowAxis(op)) factors[axis] = {rule.AddFactor(shape[axis])};
  }
  rule.operands = rule.results = {factors};
  ShardingRule::TensorFactors& unfolded = (folds ? rule.operands : rule.results)[0];
  unfolded.emplace(unfolded.begin() + WindowAxis(op));
  rule.linear = {{0}};
  return rule;
}

Kernel UnfoldKernel(const KernelSetup& setup) {
  return ViewKernel(setup, {{0, UnfoldedStrides(setup.op(), setup.strides(0))}});
}

// Sums as `Total`, a slab of one outer index at a time.
template <class T, class Total>
Kernel FoldAs(const KernelSetup& setup) {
  const Shape shape = setup.op().result().shape();
  const auto axis = shape.begin() + WindowAxis(setup.op());
  const int64_t outer = ElementCount(Shape(shape.begin(), axis));
  const int64_t inner = ElementCount(Shape(axis + 1, shape.end()));
  const Windows windows = WindowsOf(setup.op());
  const int64_t count = windows.Count();
  const int64_t slab = windows.length * inner;
  setup.set_workspace_bytes(setup.thread_count() * slab * sizeof(Total));
  return [=](const Launch& launch) {
    ParallelRanges(launch, outer, ItemsPerTask(slab), [&](int64_t begin, int64_t end, int thread) {
      Total* totals = launch.workspace<Total>() + thread * slab;
      const T* from = launch.operand<T>(0) + begin * windows.size * count * inner;
      for (int64_t item = begin; item < end; ++item) {
        std::fill_n(totals, slab, 0);
        for (int64_t k = 0; k < windows.size; ++k) {
          for (int64_t i = 0; i < count; ++i, from += inner) {
            Total* to = totals + (i * windows.stride + k * windows.dilation) * inner;
            for (int64_t j = 0; j < inner; ++j) to[j] += from[j];
          }
        }
        for (int64_t j = 0; j < slab; ++j) launch.result<T>()[item * slab + j] = static_cast<T>(totals[j]);
      }
    });
  };
}

Kernel FoldKernel(const KernelSetup& setup) {
  const DType dtype = setup.op().result().dtype();
  if (dtype == DType::kF16) return FoldAs<Float16, float>(setup);
  if (dtype == DType::kBF16) return FoldAs<BFloat16, float>(setup);
  return dtype == DType::kF32 ? FoldAs<float, float>(setup) : FoldAs<double, double>(setup);
}

Values UnfoldGradient(const GradientRequest& request) {
  return {Fold(request.result_gradients[0], WindowAxis(request.op), WindowsOf(request.op))};
}

Values FoldGradient(const GradientRequest& request) {
  const Windows windows = WindowsOf(request.op);
  return {Unfold(request.result_gradients[0], WindowAxis(request.op), windows.size, windows.stride, windows.dilation)};
}

}  // namespace

Value Fold(Value windows, int axis, const Windows& along) {
  const int64_t length = along.before + along.length + along.after;
  const Attrs attrs{{"axis", axis}, {"length", length}, {"stride", along.stride}, {"dilation", along.dilation}};
  const Value padded = Build("fold", windows, {}, attrs).result();
  return length == along.length ? padded : Slice(padded, axis, along.before, along.before + along.length);
}

void AddWindowOps(Registrar& registrar) {
  AddOp(registrar, "unfold", "Turns an `axis` into sliding windows of a `size`, `stride` and `dilation`.", UnfoldTypes);
  AddKernel(registrar, "cpu", "unfold", UnfoldKernel, TDM_KERNEL_ACCEPTS_STRIDES);
  AddGradient(registrar, "unfold", UnfoldGradient);
  AddShardingRule(registrar, "unfold", WindowRule);

  AddOp(registrar, "fold", "Adds sliding windows up into an `axis` of a `length`: the gradient of unfold.", FoldTypes);
  AddKernel(registrar, "cpu", "fold", FoldKernel);
  AddGradient(registrar, "fold", FoldGradient);
  AddShardingRule(registrar, "fold", WindowRule);
}

}  // namespace tandem
