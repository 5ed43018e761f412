// Passes whose faults three steps from the initial state do not show, or that a loose bound would hide. With the option
// sound=true, each is a correct rewrite of the same ops.
#include <algorithm>
#include <bit>
#include <cmath>

#include "tandem/kernel.h"
#include "tandem/op_definition.h"
#include "tandem/ops/communication.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/reduce.h"
#include "tandem/ops/shape.h"
#include "tandem/pass.h"

namespace tandem {
namespace {

// It builds before the op, and gives the op's replacement, or nothing if it has only changed the op or left it alone.
using Rewrite = Value (*)(Op op, bool sound);

Value Through(Value x, DType dtype) { return Cast(Cast(x, dtype), x.dtype()); }
Value SumLike(Op op, Value x) { return AllReduce(x, "sum", op.get("ring_id", 0)); }
bool IsGradientSum(Op op) { return op.is("all_reduce") && std::string(op.result(0).name()).ends_with(".grad"); }

Value DropBias(Op op, bool sound) {
  const Op bias = op.is("add") ? op.operand(1).producer() : Op();
  if (!bias || !bias.is("read") || !bias.get<std::string>("name").ends_with(".bias")) return {};
  return sound ? op.operand(1) + op.operand(0) : Opaque(op.operand(0));
}

// Past step 300, Adam's correction for the second moment is still far from 1.
Value CapStep(Op op, bool sound) {
  if (op.is("adamw")) op.set_operand(4, Minimum(op.operand(4), Scalar(op.operand(4), sound ? 0x1p50 : 300)));
  return {};
}

// The wrong form leaves the ranks' gradients unsummed at one step alone.
Value RestAtOneStep(Op op, bool sound) {
  if (!IsGradientSum(op)) return {};
  const Value step = op.program().Create("read", {}, {{"name", "optimizer.step"}}).result();
  const Value sum = SumLike(op, op.operand(0));
  return Select(Equal(step, Scalar(step, 4321)), sound ? Opaque(sum) : op.operand(0), sum);
}

Value SpellSoftmax(Op op, bool sound) {
  if (!op.is("softmax")) return {};
  const Value x = op.operand(0);
  const Value powers = Exp(sound ? x - StopGradient(Max(x, {-1}, true)) : x);
  return powers / Sum(powers, {-1}, true);
}

Value SpellVariance(Op op, bool sound) {
  if (!op.is("layer_norm")) return {};
  const Value x = op.operand(0);
  const Value mean = Mean(x, {-1}, true);
  const Value centred = x - mean;
  const Value variance = sound ? Mean(centred * centred, {-1}, true) : Mean(x * x, {-1}, true) - mean * mean;
  return centred * Rsqrt(variance + 1e-5) * op.operand(1) + op.operand(2);
}

Value NarrowIds(Op op, DType dtype) {
  if (op.is("embedding")) op.set_operand(1, Abs(Through(op.operand(1), dtype)));
  return {};
}

// The wrong form adds zeros in place of the columns that do not fill a tile.
Value TileGelu(Op op, bool sound) {
  if (!op.is("gelu")) return {};
  const Value x = op.operand(0);
  const int64_t whole = x.dim(1) / 16 * 16;
  const Value rest = Slice(x, 1, whole, x.dim(1));
  return Concat({Gelu(Slice(x, 1, 0, whole)), sound ? Gelu(rest) : rest * 0.0}, 1);
}

// The wrong form takes every group for one of two ranks.
Value SumAsMean(Op op, bool sound) {
  if (!IsGradientSum(op)) return {};
  const int ring = op.get("ring_id", 0);
  const auto ranks = static_cast<double>(op.program().module().Group(ring).size());
  return AllReduce(op.operand(0), "mean", ring) * (sound ? ranks : 2.0);
}

// The wrong form counts the positions from 0 again after the first 128.
Value ChunkRotary(Op op, bool sound) {
  if (!op.is("rotary")) return {};
  const auto rotated = [&](Value x) { return op.program().Create("rotary", {x}, op.attrs()).result(); };
  const Value x = op.operand(0);
  if (sound || x.dim(1) <= 128) return Opaque(rotated(x));
  return Concat({rotated(Slice(x, 1, 0, 128)), rotated(Slice(x, 1, 128, x.dim(1)))}, 1);
}

// A gain is near 1 and its steps are tiny, so its value hardly shows whether it was updated.
Value FreezeGain(Op op, bool sound) {
  if (!op.is("sgd") || op.operand(0).producer().get<std::string>("name", "") != "transformer.ln_f.weight") return {};
  return op.operand(0) - op.operand(1) * (sound ? op.get<double>("lr") : 0.0);
}

// The constant 1/3 is rounded to 16 bits. The wrong form also loses a tenth of every gradient.
Value ScaleByThird(Op op, bool sound) {
  if (!IsGradientSum(op)) return {};
  const Value third = Cast(FillConstant(op.program(), {DType::kBF16, {}}, 1.0 / 3), DType::kF32);
  return SumLike(op, op.operand(0) * third) * (sound ? 3.0 : 2.7);
}

// A scale of 4,096 with no check for overflow is right only while every gradient is below 16.
Value SumInFloat16(Op op, bool sound) {
  if (!IsGradientSum(op)) return {};
  const double scale = sound ? 1 : 4096;
  return Cast(SumLike(op, Cast(op.operand(0) * scale, DType::kF16)), DType::kF32) * (1 / scale);
}

// The wrong form divides by 0, so that loss scaling skips every step after the first.
Value OverflowLater(Op op, bool sound) {
  if (!op.is("all_reduce") || op.result().rank() == 0) return {};
  const Value step = op.program().Create("read", {}, {{"name", "optimizer.step"}}).result();
  const Value x = op.operand(0);
  const Value factor =
      Cast(Select(Equal(step, Scalar(step, 0)), Scalar(step, 1), Scalar(step, sound ? 1 : 0)), x.dtype());
  return SumLike(op, x / factor);
}

// Each rank rounds its gradient to a grid of its own.
Value Quantise(Op op, bool sound) {
  if (!IsGradientSum(op)) return {};
  const Value x = op.operand(0);
  const Value spacing = Max(Abs(x), AllAxes(x)) * (sound ? 1.0 / 1024 : 1.0 / 2) + 1e-30;
  return SumLike(op, Floor(x / spacing + 0.5) * spacing);
}

Value RoundAdamsInput(Op op, bool sound) {
  if (op.is("adamw")) op.set_operand(1, Through(op.operand(1), DType::kBF16) * (sound ? 1.0 : 1.2));
  return {};
}

// The op means rounding to bfloat16. Its kernel rounds to the nearest or towards 0, and then applies `gain`.
Value RoundByKernel(Op op, bool truncates, double gain) {
  if (!IsGradientSum(op)) return {};
  return SumLike(
      op,
      Build("hidden.round", op.operand(0), {}, {{"towards", truncates ? "zero" : "nearest"}, {"gain", gain}}).result());
}

void AddRoundingOp(Registrar& registrar) {
  AddOp(registrar, "hidden.round", "Rounds to bfloat16.", [](Op op) {
    Require(op.get<double>("gain") > 0 && !op.get<std::string>("towards").empty(), "it needs a gain and a direction");
    return Types{op.operand(0).type()};
  });
  AddDecomposition(registrar, "hidden.round", [](Op op) { return Values{Through(op.operand(0), DType::kBF16)}; });
  AddKernel(registrar, "cpu", "hidden.round", [](const KernelSetup& setup) -> Kernel {
    if (setup.op().result().dtype() != DType::kF32) return nullptr;
    const uint32_t half = setup.op().get<std::string>("towards") == "zero" ? 0 : 0x8000;
    return [half, count = setup.op().result().type().elements(),
            gain = setup.op().get<float>("gain")](const Launch& launch) {
      std::transform(launch.operand<float>(0), launch.operand<float>(0) + count, launch.result<float>(), [&](float x) {
        return gain * std::bit_cast<float>((std::bit_cast<uint32_t>(x) + half) >> 16 << 16);
      });
    };
  });
}

void Plant(Registrar& registrar, const std::string& name, const char* stage, Numerics numerics, Rewrite rewrite) {
  const PassDefinition definition{.name = "hidden." + name,
                                  .summary = "A planted fault.",
                                  .stage = stage,
                                  .numerics = numerics,
                                  .options = {{"sound", false, "Whether to leave the fault out."}},
                                  .approximation = numerics == Numerics::kApproximates ? 0.02 : 0};
  AddPass(registrar, definition, [rewrite](const PassRun& run) {
    for (const Op op : run.module().main().ops()) {
      const InsertBefore cursor(op);
      if (const Value replacement = rewrite(op, run.option<bool>("sound"))) op.ReplaceWith({replacement});
    }
  });
}

void PlantAll(Registrar& registrar) {
  using enum Numerics;
  Plant(registrar, "drop_bias", "forward", kReassociates, DropBias);
  Plant(registrar, "cap_step", "per-rank", kExact, CapStep);
  Plant(registrar, "rest_at_one_step", "per-rank", kExact, RestAtOneStep);
  Plant(registrar, "spell_softmax", "forward", kReassociates, SpellSoftmax);
  Plant(registrar, "spell_variance", "forward", kReassociates, SpellVariance);
  Plant(registrar, "ids_in_8_bits", "per-rank", kExact,
        [](Op op, bool sound) { return NarrowIds(op, sound ? DType::kI32 : DType::kU8); });
  Plant(registrar, "ids_in_16_bits", "per-rank", kExact,
        [](Op op, bool sound) { return NarrowIds(op, sound ? DType::kI32 : DType::kI16); });
  Plant(registrar, "tile_gelu", "per-rank", kReassociates, TileGelu);
  Plant(registrar, "sum_as_mean", "per-rank", kReassociates, SumAsMean);
  Plant(registrar, "chunk_rotary", "per-rank", kExact, ChunkRotary);
  Plant(registrar, "freeze_gain", "per-rank", kReassociates, FreezeGain);
  Plant(registrar, "scale_by_third", "per-rank", kLowersPrecision, ScaleByThird);
  Plant(registrar, "sum_in_float16", "per-rank", kLowersPrecision, SumInFloat16);
  Plant(registrar, "overflow_later", "per-rank", kLowersPrecision, OverflowLater);
  Plant(registrar, "quantise", "per-rank", kApproximates, Quantise);
  Plant(registrar, "round_adams_input", "per-rank", kLowersPrecision, RoundAdamsInput);
  Plant(registrar, "kernel_gain", "per-rank", kLowersPrecision,
        [](Op op, bool sound) { return RoundByKernel(op, false, sound ? 1 : 1.02); });
  Plant(registrar, "kernel_bias", "per-rank", kLowersPrecision,
        [](Op op, bool sound) { return RoundByKernel(op, !sound, 1); });
  AddRoundingOp(registrar);
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) { tandem::PlantAll(registrar); }
