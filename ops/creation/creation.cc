// The ops that make a tensor from nothing: fill_constant, empty and iota.
#include "tandem/ops/creation.h"

#include <algorithm>

#include "ops/common/broadcast.h"
#include "ops/common/checks.h"
#include "ops/common/convert.h"
#include "ops/common/copy.h"
#include "ops/common/row_walk.h"
#include "ops/common/tasks.h"
#include "tandem/op_definition.h"

namespace tandem {
namespace {

Types EmptyTypes(Op op) {
  RequireOperands(op, 0);
  return {TypeAttributes(op)};
}

Types FillTypes(Op op) {
  RequireNumber("value", op.get<Attr>("value"));
  return EmptyTypes(op);
}

Types IotaTypes(Op op) {
  Types types = EmptyTypes(op);
  NormalizeAxis(op.get<int64_t>("axis"), types[0].rank());
  PositionAttributes(op, types[0].shape);
  return types;
}

// Writes first, first + step, ....
void Count(int64_t first, int64_t step, int64_t count, const Conversion& convert, int64_t size, char* out) {
  constexpr int64_t kBlock = 512;
  int64_t numbers[kBlock];
  for (int64_t done = 0; done < count; done += kBlock) {
    const int64_t length = std::min(kBlock, count - done);
    for (int64_t i = 0; i < length; ++i) numbers[i] = first + (done + i) * step;
    convert(numbers, out + done * size, length);
  }
}

Kernel IotaKernel(const KernelSetup& setup) {
  const Type type = setup.op().result().type();
  const int axis = NormalizeAxis(setup.op().get<int64_t>("axis"), type.rank());
  // With these strides, an element's offset is its index along the axis.
  Shape counting(type.rank(), 0);
  counting[axis] = 1;
  return [walk = RowWalk(type.shape, {counting, DenseStrides(type.shape)}),
          first = PositionAttributes(setup.op(), type.shape).offsets[axis],
          convert = Conversion(DType::kI64, type.dtype), size = SizeOf(type.dtype)](const Launch& launch) {
    ParallelRanges(launch, walk.elements(), kElementsPerTask, [&](int64_t begin, int64_t end, int) {
      walk.ForEachRun(begin, end, [&](const RowWalk::Offsets& at, int64_t count) {
        Count(first + at[0], walk.step(0), count, convert, size, launch.result<char>() + at[1] * size);
      });
    });
  };
}

ShardingRule IotaRule(Op op) {
  ShardingRule rule = BroadcastRule(op);
  rule.positional = true;
  return rule;
}

void AddCreationOps(Registrar& registrar) {
  AddOp(registrar, "fill_constant", "A tensor of `dtype` and `shape` that is `value` everywhere.", FillTypes);
  AddKernel(registrar, "cpu", "fill_constant",
            [](const KernelSetup& setup) { return FillKernel(setup, setup.op().attr("value")); });
  AddShardingRule(registrar, "fill_constant", BroadcastRule);

  AddOp(registrar, "empty", "A tensor of `dtype` and `shape` whose elements do not matter.", EmptyTypes);
  AddKernel(registrar, "cpu", "empty", [](const KernelSetup& setup) { return FillKernel(setup, 0); });
  AddDecomposition(registrar, "empty", [](Op op) { return Values{Zeros(op.program(), op.result().type())}; });
  AddShardingRule(registrar, "empty", BroadcastRule);

  AddOp(registrar, "iota", "A tensor of `dtype` and `shape` in which each element is its index along `axis`.",
        IotaTypes);
  AddKernel(registrar, "cpu", "iota", IotaKernel);
  AddShardingRule(registrar, "iota", IotaRule);
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) { tandem::AddCreationOps(registrar); }
