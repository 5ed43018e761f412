// Mixed precision: matrix products, and the biases and activations that follow them, run in 16 bits. Norms, softmax,
// the loss, the weights and the optimizer stay in f32.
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
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "plugins/passes/amp/loss_scaling.h"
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

class Narrower {
 public:
  Narrower(Program program, DType dtype, bool narrows_attention)
      : program_(program), dtype_(dtype), narrows_attention_(narrows_attention), landmarks_(FindLandmarks(program)) {}

  // Returns whether any op was narrowed.
  bool Run() {
    Values widened;
    for (const Op op : program_.ops()) {
      if (Suits(op)) widened.push_back(NarrowOp(op));
    }
    for (const Value value : widened) {
      if (value.use_count() == 0) value.producer().Erase();
    }
    return !widened.empty();
  }

 private:
  bool Suits(Op op) const {
    if (!IsForward(op) || op.result_count() == 0 || op.result().dtype() != DType::kF32) return false;
    // A mask may hold numbers that float16 cannot, and whoever reads the log-sum-exp needs its digits.
    if (op.is("attention")) return narrows_attention_ && op.operand_count() == 3 && op.result(1).use_count() == 0;
    if (op.is("matmul")) return true;
    if (!op.is("add") && !op.is("mul") && !op.is("relu") && !op.is("gelu") && !op.is("silu")) return false;
    // An update that is written by hand must not round its weight.
    if (std::ranges::any_of(op.result().users(), [](Op user) { return user.is("assign"); })) return false;
    const Values operands = op.operands();
    const auto is_narrow = [&](Value value) { return computed_narrow_.contains(value); };
    const auto may_be_narrow = [&](Value value) { return is_narrow(value) || IsWeight(value); };
    return std::ranges::any_of(operands, is_narrow) && std::ranges::all_of(operands, may_be_narrow);
  }

  // Returns the f32 value that stands for the op's first result, the only one that is used.
  Value NarrowOp(Op op) {
    const InsertBefore cursor(op);
    Values operands = op.operands();
    for (Value& operand : operands) {
      Value& narrow = narrow_forms_[operand];
      if (!narrow) narrow = Cast(operand, dtype_);
      operand = narrow;
    }
    const Value narrow = program_.Create(op.name(), operands, op.attrs()).result();
    narrow.set("shard", op.result().attr("shard"));
    const Value wide = Cast(narrow, DType::kF32);
    if (!landmarks_.contains(op.result())) {
      narrow_forms_[wide] = narrow;
      computed_narrow_.insert(wide);
    }
    op.result().ReplaceWith(wide);
    op.Erase();
    return wide;
  }

  const Program program_;
  const DType dtype_;
  const bool narrows_attention_;
  const std::unordered_set<Value> landmarks_;
  // By f32 value.
  std::unordered_map<Value, Value> narrow_forms_;
  std::unordered_set<Value> computed_narrow_;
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
  if (choice != "auto") return choice == "true";
  const auto* device = FindEntry<TdmDevice>(TDM_INTERFACE_DEVICE, request.device());
  return device != nullptr && (device->flags & TDM_DEVICE_HAS_16_BIT_ATTENTION) != 0;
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
