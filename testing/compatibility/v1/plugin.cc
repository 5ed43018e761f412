// Frozen: a C++ plugin of version 1, with a pass, an op and a distributed implementation.
#include "tandem/tandem.h"

namespace {

using namespace tandem;

// v1.share divides a vector by its sum.
void AddShare(Registrar& registrar) {
  AddOp(registrar, "v1.share", "Divides a vector by its sum.", [](Op op) -> Types {
    Require(op.operand(0).rank() == 1, "version 1 wants a vector");
    return {op.operand(0).type()};
  });
  // With no decomposition, only this kernel can run the op whole.
  AddKernel(registrar, "cpu", "v1.share", [](const KernelSetup& setup) -> Kernel {
    if (setup.op().result().dtype() != DType::kF32) return nullptr;
    setup.MayOverwrite(0, 0);
    setup.set_workspace_bytes(sizeof(float));
    return [count = setup.op().result().dim(0)](const Launch& launch) {
      float& sum = *launch.workspace<float>() = 0;
      for (int64_t i = 0; i < count; ++i) sum += launch.operand<float>(0)[i];
      Require(sum != 0, "version 1 cannot share out nothing");
      launch.ParallelFor(count, [&](int64_t i, int) { launch.result<float>()[i] = launch.operand<float>(0)[i] / sum; });
    };
  });
  AddGradient(registrar, "v1.share", [](const GradientRequest& request) -> Values {
    const Value gradient = request.result_gradients[0];
    return {(gradient - Sum(gradient * request.op.result())) / Sum(request.op.operand(0))};
  });
  AddShardingRule(registrar, "v1.share", [](Op op) {
    ShardingRule rule;
    rule.operands = rule.results = {rule.AddFactors(op.result().shape(), FactorKind::kWhole)};
    return rule;
  });
  const auto cost = [](const ShardedOp& op) -> std::optional<double> {
    if (op.operand(0).sharding != op.result().sharding) return std::nullopt;
    return 1;
  };
  const auto emit = [](const ShardedOp& op) -> Values {
    const Shard x = op.operand(0);
    return {x.value / AllReduce(Sum(x.value), "sum", op.RingId(x.sharding.dims[0]))};
  };
  AddDistributedImplementation(registrar, {"v1.share", "split", cost, emit, {Offer::kSplitWhole}});
}

void AddNegationToScale(Registrar& registrar) {
  PassDefinition pass{"v1.neg_to_scale", "Turns negations into scales.", "forward"};
  pass.options = {{"factor", -1.0, "Any other is wrong."}};
  pass.check = [](const PassRequest& request) {
    Require(request.option<double>("factor") != 0, "version 1 refuses a factor of 0");
  };
  AddPass(registrar, pass, [](const PassRun& run) {
    Rewrite(run.module(), {[&](Op op) {
              Value x;
              if (!Matches(op, Pattern("neg", {&x}))) return false;
              op.ReplaceWith({x * run.option<double>("factor")});
              return true;
            }});
  });
}

}  // namespace

TANDEM_PLUGIN(registrar) {
  AddShare(registrar);
  AddNegationToScale(registrar);
}
