#include "ops/nn/layers.h"

namespace tandem {

Shape RowShape(Value x) {
  Shape shape = x.shape();
  Require(!shape.empty(), "expected at least one dimension, but got ", x.type());
  shape.pop_back();
  return shape;
}

void RequireType(const char* role, Value value, const Type& type) {
  Require(Compatible(value.type(), type), role, " must be ", type, ", not ", value.type());
}

DType SameOrWider(const char* role, DType wanted, DType own) {
  const bool may_widen = SizeOf(own) == 2;
  Require(wanted == own || (may_widen && wanted == DType::kF32), role, " must be ", own, may_widen ? " or f32" : "",
          ", not ", wanted);
  return wanted;
}

ShardingRule::TensorFactors AddRowFactors(ShardingRule& rule, Value x, FactorKind last, FactorKind others) {
  ShardingRule::TensorFactors factors = rule.AddFactors(RowShape(x), others);
  factors.push_back({rule.AddFactor(x.dim(-1), last)});
  return factors;
}

}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddAttentionOps(registrar);
  tandem::AddFusedLayerOps(registrar);
  tandem::AddLookupOps(registrar);
  tandem::AddNormOps(registrar);
  tandem::AddRotaryOp(registrar);
  tandem::AddSoftmaxOps(registrar);
}
