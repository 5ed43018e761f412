// Has norms, the loss and attention's gradient do the casts, additions and copies next to them, each of which would
// otherwise be one more trip through a GPU's memory.
//
//   %wide = cast(%branch) {dtype = "f32"}
//   %sum = add(%x, %wide)                   =>   %y16, %sum = fused_norm(%x, %gain, %branch) {dtypes = ["bf16"]}
//   %y = rms_norm(%sum, %gain)
//   %y16 = cast(%y) {dtype = "bf16"}
//
// A fused op takes the place of its layer. Ops that follow it move up, and a norm's addition moves down.
#include <algorithm>
#include <cmath>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "plugins/passes/fusion/matching.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/shape.h"
#include "tandem/pass.h"
#include "tandem/rewrite.h"

namespace tandem {
namespace {

bool IsHalf(Value value) { return IsFloat(value.dtype()) && SizeOf(value.dtype()) == 2; }

// Whether `op` has this name, and runs where `layer` does.
bool IsBeside(Op op, const char* name, Op layer) {
  return op.is(name) && op.attr("device") == layer.attr("device") && op.attr("stream") == layer.attr("stream");
}

// The 16-bit value that a cast has widened to this one, or else the value itself.
Value Unwidened(Value value) {
  const Op cast = value.producer();
  return cast.is("cast") && value.dtype() == DType::kF32 && IsHalf(cast.operand(0)) ? cast.operand(0) : value;
}

// A cast of this f32 value to 16 bits, or null.
Op NarrowingOf(Value value, Op layer) {
  for (const Op user : value.users()) {
    if (IsBeside(user, "cast", layer) && value.dtype() == DType::kF32 && IsHalf(user.result())) return user;
  }
  return {};
}

// The forms of `value` that a fused norm has to give: itself, its narrowing, or both.
Values FormsOf(Value value, Op layer) {
  const Op narrowing = NarrowingOf(value, layer);
  if (!narrowing) return {value};
  return value.use_count() == 1 ? Values{narrowing.result()} : Values{value, narrowing.result()};
}

bool AddsLikeTensors(Op op, Op layer) {
  return IsBeside(op, "add", layer) && op.operand(0) != op.operand(1) && op.operand(0).type() == op.operand(1).type();
}

// Creates the op `name`, and has its results replace `results`. The ops that this leaves unused are erased later.
void ReplaceByFused(Op layer, std::string_view name, const Values& operands, const Attrs& attrs,
                    const Values& results) {
  const Op fused = layer.program().Create(name, operands, attrs);
  for (int i = 0; i < fused.result_count(); ++i) results[i].ReplaceWith(fused.result(i));
}

class NormFuser {
 public:
  explicit NormFuser(const std::vector<Op>& ops) {
    for (const Op op : ops) positions_.emplace(op, positions_.size());
  }

  void FuseForward(Op norm) const {
    Values operands = norm.operands();
    Values results = FormsOf(norm.result(), norm);
    const Attrs attrs = AttrsFor(norm, results);
    const Op addition = operands[0].producer();
    const auto is_earlier = [&](Op user) { return IsBefore(user, norm); };
    if (AddsLikeTensors(addition, norm) && std::ranges::none_of(addition.result().users(), is_earlier)) {
      operands[0] = addition.operand(0);
      operands.push_back(Unwidened(addition.operand(1)));
      results.push_back(addition.result());
    }
    operands[0] = Unwidened(operands[0]);
    Replace(norm, "fused_norm", operands, attrs, results);
  }

  void FuseBackward(Op gradient) const {
    Values operands = {Unwidened(gradient.operand(0)), gradient.operand(1), Unwidened(gradient.operand(2))};
    Value dx = gradient.result(0);
    if (const Op addition = OnlyUser(dx); AddsLikeTensors(addition, gradient)) {
      const Value addend = Unwidened(addition.operand(addition.operand(0) == dx ? 1 : 0));
      if (IsBefore(addend.producer(), gradient)) {
        operands.push_back(addend);
        dx = addition.result();
      }
    }
    Values results = FormsOf(dx, gradient);
    const Attrs attrs = AttrsFor(gradient, results);
    for (int i = 1; i < gradient.result_count(); ++i) results.push_back(gradient.result(i));
    Replace(gradient, "fused_norm_grad", operands, attrs, results);
  }

 private:
  static Attrs AttrsFor(Op layer, const Values& forms) {
    std::vector<DType> dtypes;
    for (const Value form : forms) dtypes.push_back(form.dtype());
    return {
        {"centered", layer.name().starts_with("layer_norm")}, {"epsilon", layer.attr("epsilon")}, {"dtypes", dtypes}};
  }

  static void Replace(Op layer, const char* name, const Values& operands, const Attrs& attrs, const Values& results) {
    if (operands != layer.operands() || results != layer.results())
      ReplaceByFused(layer, name, operands, attrs, results);
  }

  // The pass goes through the program in order, so an op that it has made comes before the layer at hand.
  bool IsBefore(Op op, Op layer) const { return !positions_.contains(op) || positions_.at(op) < positions_.at(layer); }

  std::unordered_map<Op, size_t> positions_;
};

// cross_entropy(cast(logits), labels)  =>  cross_entropy(logits, labels) {dtype = "f32"}
void FuseLoss(Op loss) {
  const Value logits = Unwidened(loss.operand(0));
  if (logits == loss.operand(0)) return;
  Values operands = loss.operands();
  operands[0] = logits;
  ReplaceByFused(loss, loss.name(), operands, {{"dtype", DType::kF32}}, loss.results());
}

bool PadsRowsWithZeros(Op op, Op layer) {
  return IsBeside(op, "pad", layer) &&
         NormalizeAxis(op.get<int64_t>("axis"), op.result().rank()) == op.result().rank() - 1 &&
         op.get<int64_t>("before") == 0 && op.get<double>("value", 0) == 0 && !std::signbit(op.get<double>("value", 0));
}

// pad(cast(cross_entropy_grad(cast(logits), ...)))  =>  fused_cross_entropy_grad(logits, ...) {padding}
void FuseLossGradient(Op gradient) {
  Values operands = gradient.operands();
  Value dlogits = gradient.result();
  const Op narrowing = dlogits.use_count() == 1 ? NarrowingOf(dlogits, gradient) : Op();
  if (narrowing && narrowing.result().dtype() == Unwidened(operands[0]).dtype()) {
    operands[0] = Unwidened(operands[0]);
    dlogits = narrowing.result();
  }
  Attrs attrs = gradient.attrs();
  if (const Op padding = OnlyUser(dlogits); PadsRowsWithZeros(padding, gradient)) {
    attrs.set("padding", padding.attr("after"));
    ReplaceByFused(gradient, "fused_cross_entropy_grad", operands, attrs, {padding.result()});
  } else if (dlogits != gradient.result()) {
    ReplaceByFused(gradient, "cross_entropy_grad", operands, attrs, {dlogits});
  }
}

// What `value` becomes through reshapes that are its only use.
Value AfterReshapes(Value value) {
  for (Op user = OnlyUser(value); user.is("reshape") || user.is("unsqueeze"); user = OnlyUser(value))
    value = user.result();
  return value;
}

// concat(dq, dk, dv) {axis = 2}  =>  reshape(fused_attention_grad(...))
void JoinAttentionGradients(Op gradient) {
  Values parts = gradient.results();
  for (Value& part : parts) {
    const Shape shape = part.shape();
    part = AfterReshapes(part);
    if (part.rank() < 3 || part.dim(0) != shape[0] || part.dim(1) != shape[1] || part.use_count() != 1) return;
  }
  const Op join = OnlyUser(parts[0]);
  if (!IsBeside(join, "concat", gradient) || join.operands() != parts) return;
  if (NormalizeAxis(join.get<int64_t>("axis"), join.result().rank()) != 2) return;
  const Op fused = gradient.program().Create("fused_attention_grad", gradient.operands(), gradient.attrs());
  join.result().ReplaceWith(Reshape(fused.result(), join.result().shape()));
}

void FuseAroundLayers(const PassRun& run) {
  const Program main = run.module().main();
  const std::vector<Op> ops = main.ops();
  std::unordered_set<Op> dead_before;
  std::ranges::copy_if(ops, std::inserter(dead_before, dead_before.end()), IsDead);
  const NormFuser norms(ops);
  for (const Op op : ops) {
    if (op.operand_count() == 0 || !IsKnown(op.operand(0).shape()) || IsDead(op)) continue;
    const InsertBefore cursor(op);
    if (op.is("layer_norm") || op.is("rms_norm")) {
      norms.FuseForward(op);
    } else if (op.is("layer_norm_grad") || op.is("rms_norm_grad")) {
      norms.FuseBackward(op);
    } else if (op.is("cross_entropy") || op.is("log_sum_exp")) {
      FuseLoss(op);
    } else if (op.is("cross_entropy_grad")) {
      FuseLossGradient(op);
    } else if (op.is("attention_grad")) {
      JoinAttentionGradients(op);
    }
  }
  EraseDeadOps(main, [&](Op op) { return !dead_before.contains(op); });
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar,
                  {.name = "fuse_around_layers",
                   .summary = "Has norms, the loss and attention do the casts, additions and copies next to them.",
                   .numerics = tandem::Numerics::kReassociates,
                   .kind = tandem::PassKind::kFusion,
                   .before = {"fuse_elementwise", "fuse_matmul_epilogue"},
                   .recommended_for = {"cuda"}},
                  tandem::FuseAroundLayers);
}
