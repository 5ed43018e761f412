// Ops whose sharding rules are each wrong in one way, and one whose rule is right.
#include "tandem/op_definition.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/reduce.h"
#include "tandem/sharding_rule.h"

namespace tandem {
namespace {

void AddUnary(Registrar& registrar, const char* name, Value (*meaning)(Value), void (*adjust)(ShardingRule&),
              bool to_scalar = false) {
  AddOp(registrar, name, "For tests.",
        [=](Op op) -> Types { return {{op.operand(0).dtype(), to_scalar ? Shape{} : op.operand(0).shape()}}; });
  AddDecomposition(registrar, name, [=](Op op) -> Values { return {meaning(op.operand(0))}; });
  AddShardingRule(registrar, name, [=](Op op) {
    ShardingRule rule;
    rule.operands = {
        rule.AddFactors(op.operand(0).shape(), to_scalar ? FactorKind::kReduction : FactorKind::kPassThrough)};
    rule.results = {to_scalar ? ShardingRule::TensorFactors{} : rule.operands[0]};
    adjust(rule);
    return rule;
  });
}

void AsIs(ShardingRule&) {}
void Linear(ShardingRule& rule) { rule.linear = {{0}}; }

void AddPlantedOps(Registrar& registrar) {
  AddUnary(registrar, "planted.right", [](Value x) { return x * 3.0; }, Linear);
  AddUnary(registrar, "planted.constant_once_a_rank", [](Value x) { return x + 10.0; }, Linear);
  AddUnary(registrar, "planted.local_row", [](Value x) { return x - Max(x, {1}, true); }, AsIs);
  AddUnary(registrar, "planted.local_position", [](Value x) { return x + Iota(x.program(), x.type(), 0); }, AsIs);
  AddUnary(registrar, "planted.local_mean", [](Value x) { return Mean(x); }, AsIs, /*to_scalar=*/true);
  AddUnary(registrar, "planted.summed_maxima", [](Value x) { return Max(x, AllAxes(x)); }, AsIs, /*to_scalar=*/true);
  AddUnary(
      registrar, "planted.swapped_factors", [](Value x) { return -x; },
      [](ShardingRule& rule) { std::swap(rule.results[0][0], rule.results[0][1]); });
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) { tandem::AddPlantedOps(registrar); }
