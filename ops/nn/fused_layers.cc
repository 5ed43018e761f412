// Layers together with the casts, additions and copies round them, which the pass fuse_around_layers builds. Each op is
// defined by the plain ops that it stands for, and only a GPU has a kernel for it.
#include "ops/nn/layers.h"

namespace tandem {
namespace {

// Builds what the op stands for, on these operands.
using Definition = Values (*)(Op op, const Values& operands);

// Creates the op `name` beside the operands, with those of the named attributes that `fused` has.
Op Layer(const std::string& name, const Values& operands, Op fused, std::initializer_list<const char*> attributes) {
  Attrs attrs;
  for (const char* attribute : attributes) attrs.set(attribute, fused.attr(attribute));
  return operands[0].program().Create(name, operands, attrs);
}

const char* NormName(Op op) { return IsCentered(op) ? "layer_norm" : "rms_norm"; }

// Adds the op's addend to `x`, if it has one.
Value WithAddend(Value x, Op op, const Values& operands) {
  if (NormAddend(op) < 0) return x;
  RequireOperands(op, NormAddend(op) + 1);
  const Value addend = operands.back();
  Require(Compatible(addend.shape(), x.shape()), "the addend must have the shape ", x.shape(), ", not ",
          addend.shape());
  return x + CastIfNeeded(addend, x.dtype());
}

Values InEachDType(Value x, Op op) {
  Values copies;
  for (const DType dtype : ResultDTypes(op)) copies.push_back(CastIfNeeded(x, dtype));
  Require(!copies.empty(), "'dtypes' needs at least one type");
  return copies;
}

// (x, gain[, bias][, addend]) -> y in each type[, x + addend].
Values DefineNorm(Op op, const Values& operands) {
  const int plain_count = IsCentered(op) ? 3 : 2;
  if (NormAddend(op) < 0) RequireOperands(op, plain_count);
  Values plain(operands.begin(), operands.begin() + plain_count);
  plain[0] = WithAddend(CastIfNeeded(plain[0], plain[1].dtype()), op, operands);
  Values results = InEachDType(Layer(NormName(op), plain, op, {"epsilon"}).result(), op);
  if (NormAddend(op) >= 0) results.push_back(plain[0]);
  return results;
}

// (x, gain, dy[, addend]) -> dx + addend in each type, dgain[, dbias].
Values DefineNormGrad(Op op, const Values& operands) {
  if (NormAddend(op) < 0) RequireOperands(op, 3);
  const Value gain = operands[1];
  const Values plain = {CastIfNeeded(operands[0], gain.dtype()), gain, CastIfNeeded(operands[2], gain.dtype())};
  const Values gradients = Layer(Str(NormName(op), "_grad"), plain, op, {"epsilon"}).results();
  Values results = InEachDType(WithAddend(gradients[0], op, operands), op);
  results.insert(results.end(), gradients.begin() + 1, gradients.end());
  return results;
}

Values DefineCrossEntropyGrad(Op op, const Values& operands) {
  RequireOperands(op, 4);
  const Value dlogits = Layer("cross_entropy_grad", operands, op, {"global_shape", "offsets"}).result();
  return {Pad(dlogits, dlogits.rank() - 1, 0, op.get<int64_t>("padding"))};
}

Values DefineAttentionGrad(Op op, const Values& operands) {
  RequireOperands(op, AttentionGradOperands(op).count);
  Values gradients =
      Layer("attention_grad", operands, op, {"causal", "scale", "masked", "mask_hides", "nan_to_zero", "has_result"})
          .results();
  for (Value& each : gradients) {
    Require(IsKnown(each.shape()), "q, k and v must have known shapes, not ", each.type());
    each = Reshape(each, {each.dim(0), each.dim(1), each.dim(2) * each.dim(3)});
  }
  return {Concat(gradients, 2)};
}

// The plain ops' own type rules check the operands.
Types InferFrom(Definition define, Op op) {
  const Module scratch;
  Values operands;
  for (const Value operand : op.operands()) {
    operands.push_back(scratch.main().Input(Str("x", operands.size()), operand.type()));
  }
  Types types;
  for (const Value result : define(op, operands)) types.push_back(result.type());
  return types;
}

void AddFusedLayer(Registrar& registrar, const char* name, const char* summary, Definition define) {
  AddOp(registrar, name, summary, [define](Op op) { return InferFrom(define, op); });
  AddDecomposition(registrar, name, [define](Op op) { return define(op, op.operands()); });
}

}  // namespace

void AddFusedLayerOps(Registrar& registrar) {
  AddFusedLayer(registrar, "fused_norm", "A layer or RMS norm that adds its residual, and casts.", DefineNorm);
  AddFusedLayer(registrar, "fused_norm_grad", "A norm's gradients, with the residual's added, and casts.",
                DefineNormGrad);
  AddFusedLayer(registrar, "fused_cross_entropy_grad", "cross_entropy_grad, with zeros after each row.",
                DefineCrossEntropyGrad);
  AddFusedLayer(registrar, "fused_attention_grad", "attention_grad, with dq, dk and dv side by side in one result.",
                DefineAttentionGrad);
}

}  // namespace tandem
