// Passes that change a program's numbers a little: soundly, or by a fault that is close to rounding.
#include <algorithm>
#include <cstring>

#include "tandem/kernel.h"
#include "tandem/op_definition.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/reduce.h"
#include "tandem/ops/shape.h"
#include "tandem/pass.h"
#include "tandem/sharding_rule.h"

namespace tandem {
namespace {

// Sound: each product becomes the sum of two.
void SplitSums(const PassRun& run) {
  for (const Op op : run.module().main().ops()) {
    if (!op.is("matmul") || op.get<int>("contract_dims", 1) == 0) continue;
    const auto axis = [&](int operand, bool leads) {
      return leads ? op.get<int>("batch_dims", 0) : op.operand(operand).rank() - op.get<int>("contract_dims", 1);
    };
    const int a = axis(0, op.get("transpose_a", false));
    const int b = axis(1, !op.get("transpose_b", false));
    const int64_t length = op.operand(0).dim(a);
    const InsertBefore cursor(op);
    const auto part = [&](int64_t start, int64_t stop) {
      const Values operands{Slice(op.operand(0), a, start, stop), Slice(op.operand(1), b, start, stop)};
      return op.program().Create("matmul", operands, op.attrs()).result();
    };
    const Value first = part(0, length / 3);
    op.ReplaceWith({first + part(length / 3, length)});
  }
}

// Sound: no fast kernel is left.
void Unfuse(const PassRun& run) {
  DecomposeWhere(run.module().main(), [](Op) { return true; });
}

void Skew(const PassRun& run) {
  const Value value = run.module().main().Find(run.option<std::string>("value"));
  const int rank = run.option<int>("rank");
  if (!value || (rank >= 0 && rank != run.module().rank())) return;
  const auto is_output = [](Op op) { return op.is("output"); };
  const auto sign = run.option<std::string>("hidden_by");
  const Value watched = sign.empty() ? value : run.module().main().Find(sign);
  if (run.option<bool>("hides") && std::ranges::any_of(watched.users(), is_output)) return;
  const InsertAfter cursor(value.producer());
  const auto by = run.option<double>("by");
  const auto op = run.option<std::string>("op");
  value.ReplaceWith(value.program().Create(op, {value}, {{"scale", by}}).result());
}

void SkewRate(const PassRun& run) {
  for (const Op op : run.module().main().ops()) {
    if (op.has("lr")) op.set("lr", op.get<double>("lr") * 1.01);
  }
}

void Forget(const PassRun& run) {
  for (const Op op : run.module().main().ops()) {
    if (op.is("assign") && op.get<std::string>("name") == run.option<std::string>("variable")) op.Erase();
  }
}

// The last product goes to a stream of its own. Its first operand is filled in on stream 0 by a write that the planner
// does not know of, so the product does not wait for it.
void Race(const PassRun& run) {
  const Op op = run.module().main().Find("logits").producer().operand(0).producer();
  op.set("stream", 1);
  const InsertBefore cursor(op);
  const Value buffer = Zeros(op.program(), op.operand(0).type());
  const Op write = op.program().Create("numerics.overwrite", {buffer, op.operand(0)}, {{"stream", 0}});
  op.set_operand(0, buffer);
  // The host then waits for the write, so that a fetch of the buffer does not race with it too.
  const InsertAfter after(op);
  op.program().Create("numerics.await", {write.result()}, {{"device", "cpu"}, {"stream", 0}});
}

Kernel OverwriteFirstOperand(const KernelSetup& setup) {
  return [bytes = setup.op().operand(0).type().bytes()](const Launch& launch) {
    std::memcpy(launch.c().buffers[0], launch.operand(1), bytes);
    *launch.result<bool>() = true;
  };
}

Types SameType(Op op) { return {op.operand(0).type()}; }

Kernel ScaleFloats(const KernelSetup& setup) {
  if (setup.op().result().dtype() != DType::kF32) return nullptr;
  return [count = setup.op().result().type().elements(), by = setup.op().get<float>("scale")](const Launch& launch) {
    for (int64_t i = 0; i < count; ++i) launch.result<float>()[i] = launch.operand<float>(0)[i] * by;
  };
}

// Adds `scale` to the last element.
Kernel SpoilLast(const KernelSetup& setup) {
  if (setup.op().result().dtype() != DType::kF32) return nullptr;
  return [count = setup.op().result().type().elements(), by = setup.op().get<float>("scale")](const Launch& launch) {
    std::copy_n(launch.operand<float>(0), count, launch.result<float>());
    launch.result<float>()[count - 1] += by;
  };
}

void AddOps(Registrar& registrar) {
  AddOp(registrar, "numerics.copy", "The identity, with a kernel that scales.", SameType);
  AddDecomposition(registrar, "numerics.copy", [](Op op) { return op.operands(); });
  AddKernel(registrar, "cpu", "numerics.copy", ScaleFloats);

  AddOp(registrar, "numerics.tail", "The identity, with a kernel that gets the last element wrong.", SameType);
  AddDecomposition(registrar, "numerics.tail", [](Op op) { return op.operands(); });
  AddKernel(registrar, "cpu", "numerics.tail", SpoilLast);

  AddOp(registrar, "numerics.narrow", "Scales, in float32 only.", SameType);
  AddKernel(registrar, "cpu", "numerics.narrow", ScaleFloats);

  const auto token = [](Op) { return Types{{DType::kBool, {}}}; };
  AddOp(registrar, "numerics.overwrite", "Copies its second operand over its first.", token, TDM_OP_HAS_EFFECT);
  AddKernel(registrar, "cpu", "numerics.overwrite", OverwriteFirstOperand);

  AddOp(registrar, "numerics.await", "Only waits for its operand.", [](Op) { return Types(); }, TDM_OP_HAS_EFFECT);
  AddKernel(registrar, "cpu", "numerics.await", [](const KernelSetup&) -> Kernel { return [](const Launch&) {}; });

  AddOp(registrar, "numerics.centre", "Takes away the mean row, with a rule that lets rows be split.", SameType);
  AddDecomposition(registrar, "numerics.centre",
                   [](Op op) { return Values{op.operand(0) - Mean(op.operand(0), {0}, true)}; });
  AddShardingRule(registrar, "numerics.centre", [](Op op) {
    ShardingRule rule;
    rule.operands = rule.results = {rule.AddFactors(op.result().shape())};
    return rule;
  });
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  using namespace tandem;
  AddOps(registrar);
  const auto add = [&](const char* name, Numerics numerics, std::vector<Option> options, void (*run)(const PassRun&)) {
    AddPass(registrar, {name, "For tests of the verdict.", "per-rank", numerics, std::move(options)}, run);
  };
  add("numerics.split_sums", Numerics::kReassociates, {}, SplitSums);
  add("numerics.split_sums_exactly", Numerics::kExact, {}, SplitSums);
  add("numerics.unfuse", Numerics::kReassociates, {}, Unfuse);
  add("numerics.skew", Numerics::kReassociates,
      {{"value", "", "which"},
       {"hidden_by", "", "the value whose fetching hides it, if another"},
       {"by", 1.0001, "the factor"},
       {"op", "scale", "the op that applies it"},
       {"rank", -1, "where; -1 is everywhere"},
       {"hides", false, "whether a fetched value is spared"}},
      Skew);
  add("numerics.skew_rate", Numerics::kReassociates, {}, SkewRate);
  add("numerics.forget", Numerics::kReassociates, {{"variable", "", "the one that is not assigned"}}, Forget);
  add("numerics.race", Numerics::kExact, {}, Race);
}
