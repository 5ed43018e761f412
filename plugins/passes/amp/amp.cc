// Mixed precision: matrix products, and the biases, activations and views that follow them, run in 16 bits. Norms,
// softmax, the weights and the optimizer stay in f32. The loss reads 16-bit logits, and computes in f32.
//
//                            %1 = cast(%x) {dtype = "bf16"}
//   %h = matmul(%x, %w)      %2 = cast(%w) {dtype = "bf16"}
//   %y = gelu(%h)       =>   %3 = matmul(%1, %2)
//                            %4 = gelu(%3)
//                            %y = cast(%4) {dtype = "f32"}
//
// It runs before differentiation, so the backward ops follow suit.
#include <algorithm>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "plugins/passes/amp/loss_scaling.h"
#include "plugins/passes/common/target_device.h"
#include "plugins/passes/common/training_step.h"
#include "tandem/ops/elementwise.h"

namespace tandem {
namespace {

// What later steps find by its handle or its name, so that no op may go round it: the values whose gradients are
// wanted, and a pipeline's cuts.
std::unordered_set<Value> FindLandmarks(Program program) {
  std::unordered_set<Value> landmarks;
  for (Op op = program.first(); op; op = op.next()) {
    if (!op.is("gradient")) continue;
    for (const Value operand : op.operands()) landmarks.insert(operand);
  }
  const auto pipeline = program.module().get<Attrs>("pipeline", {});
  for (const auto& cut : pipeline.get<std::vector<std::string>>("cuts", {})) landmarks.insert(program.Find(cut));
  return landmarks;
}

bool IsWeight(Value value) {
  const Op read = value.producer();
  return read.is("read") && read.program().module().FindVariable(read.get<std::string>("name")).get("trainable", false);
}

bool IsAnyOf(Op op, std::initializer_list<std::string_view> names) { return std::ranges::count(names, op.name()) > 0; }

// These only move elements, so they lose nothing in 16 bits.
bool IsView(Op op) {
  return IsAnyOf(op, {"broadcast_to", "concat", "reshape", "slice", "split", "squeeze", "transpose", "unsqueeze"});
}

// Ids have no narrow form, and attention's mask may hold numbers that 16 bits cannot.
bool KeepsItsType(Op op, int operand) {
  return op.operand(operand).dtype() != DType::kF32 || (op.is("attention") && operand == 3);
}

class Narrower {
 public:
  Narrower(Program program, DType dtype, bool narrows_attention)
      : program_(program), dtype_(dtype), narrows_attention_(narrows_attention), landmarks_(FindLandmarks(program)) {}

  // Returns whether any op was narrowed.
  bool Run() {
    bool narrowed = false;
    for (const Op op : program_.ops()) {
      if (!Suits(op)) continue;
      NarrowOp(op);
      narrowed = true;
    }
    for (const Value value : may_be_unused_) {
      if (value.use_count() == 0 && !value.producer().is_erased()) value.producer().Erase();
    }
    return narrowed;
  }

 private:
  bool Suits(Op op) const {
    if (!IsForward(op) || op.operand_count() == 0 || op.operand(0).dtype() != DType::kF32) return false;
    if (op.is("matmul") || (op.is("attention") && narrows_attention_)) return true;
    const Values operands = op.operands();
    const auto is_narrow = [&](Value value) { return computed_narrow_.contains(value); };
    if (IsView(op)) return std::ranges::all_of(operands, is_narrow);
    if (IsAnyOf(op, {"cross_entropy", "dropout"}) || (op.is("rotary") && narrows_attention_))
      return is_narrow(operands[0]);
    if (!IsAnyOf(op, {"add", "gelu", "gelu_erf", "mul", "relu", "silu"})) return false;
    // A square soon overflows float16, and is mostly part of a norm or a GELU that is spelt out.
    if (op.is("mul") && operands[0] == operands[1]) return false;
    // An update that is written by hand must not round its weight.
    if (std::ranges::any_of(op.result().users(), [](Op user) { return user.is("assign"); })) return false;
    const auto may_be_narrow = [&](Value value) { return is_narrow(value) || IsWeight(value); };
    return std::ranges::any_of(operands, is_narrow) && std::ranges::all_of(operands, may_be_narrow);
  }

  // Exporters transpose each weight matrix. A product does that for free, while a cast would make a copy first.
  bool MayReadUntransposed(Op product) const {
    const Value b = product.operand(1);
    return b.producer().is("transpose") && b.producer().get<Shape>("permutation") == Shape{1, 0} &&
           product.get<int>("batch_dims", 0) == 0 && product.get<int>("contract_dims", 1) == 1 &&
           !landmarks_.contains(b) && !b.has("shard");
  }

  void NarrowOp(Op op) {
    const InsertBefore cursor(op);
    Values operands = op.operands();
    Attrs attrs = op.attrs();
    if (op.is("matmul") && MayReadUntransposed(op)) {
      may_be_unused_.push_back(std::exchange(operands[1], operands[1].producer().operand(0)));
      attrs.set("transpose_b", !op.get<bool>("transpose_b", false));
    }
    for (int i = 0; i < op.operand_count(); ++i) {
      if (KeepsItsType(op, i)) continue;
      Value& narrow = narrow_forms_[operands[i]];
      if (!narrow) narrow = Cast(operands[i], dtype_);
      operands[i] = narrow;
    }
    if (op.is("attention")) attrs.set("lse_dtype", DType::kF32);
    if (op.is("cross_entropy")) attrs.set("dtype", DType::kF32);
    Values results = program_.Create(op.name(), operands, attrs).results();
    for (int i = 0; i < op.result_count(); ++i) {
      if (results[i].dtype() != DType::kF32) results[i] = Widen(results[i], op.result(i));
    }
    op.ReplaceWith(results);
  }

  // Returns the f32 value that is to replace `old`.
  Value Widen(Value narrow, Value old) {
    narrow.set("shard", old.attr("shard"));
    const Value wide = may_be_unused_.emplace_back(Cast(narrow, DType::kF32));
    if (!landmarks_.contains(old)) {
      narrow_forms_[wide] = narrow;
      computed_narrow_.insert(wide);
    }
    return wide;
  }

  const Program program_;
  const DType dtype_;
  const bool narrows_attention_;
  const std::unordered_set<Value> landmarks_;
  // By f32 value.
  std::unordered_map<Value, Value> narrow_forms_;
  std::unordered_set<Value> computed_narrow_;
  Values may_be_unused_;
};

DType NarrowType(const PassRequest& request) {
  const auto name = request.option<std::string>("dtype");
  if (name == "bfloat16" || name == "bf16") return DType::kBF16;
  Require(name == "float16" || name == "f16", "dtype must be bfloat16 or float16, not '", name, "'");
  return DType::kF16;
}

bool NarrowsAttention(const PassRequest& request) {
  const auto choice = request.option<std::string>("attention");
  Require(choice == "auto" || choice == "true" || choice == "false", "attention must be true, false or auto, not '",
          choice, "'");
  return choice == "auto" ? Has16BitAttention(request) : choice == "true";
}

LossScaling ScalingOf(const PassRequest& request) {
  const LossScaling scaling{request.option<double>("init_scale"), request.option<int64_t>("growth_interval")};
  Require(scaling.init_scale >= kMinLossScale && scaling.init_scale <= kMaxLossScale,
          "init_scale must be from 2^-24 to 2^24, not ", scaling.init_scale);
  Require(scaling.growth_interval > 0 && scaling.growth_interval <= INT32_MAX, "growth_interval must be from 1 to ",
          INT32_MAX, ", not ", scaling.growth_interval);
  return scaling;
}

void MixPrecision(const PassRun& run) {
  const Program main = run.module().main();
  const DType dtype = NarrowType(run);
  const bool narrowed = Narrower(main, dtype, NarrowsAttention(run)).Run();
  // bfloat16 has the range of f32, and needs no scaling.
  if (narrowed && dtype == DType::kF16) ScaleLoss(main, ScalingOf(run));
}

void CheckOptions(const PassRequest& request) {
  NarrowType(request);
  NarrowsAttention(request);
  ScalingOf(request);
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(
      registrar,
      {.name = "amp",
       .summary = "Runs matrix products in 16 bits, and keeps the weights in f32.",
       .stage = "forward",
       .numerics = tandem::Numerics::kLowersPrecision,
       .options = {{"dtype", "bfloat16", "bfloat16, or float16 with dynamic loss scaling."},
                   {"attention", "auto",
                    "Whether attention runs in 16 bits too: true, false, or auto where that is fast."},
                   {"init_scale", 4096.0, "For float16: the first loss scale. It halves at each overflow."},
                   {"growth_interval", 2000, "For float16: the scale doubles after this many steps with no overflow."}},
       .check = tandem::CheckOptions},
      tandem::MixPrecision);
}
