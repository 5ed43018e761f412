// The ops of batch norm in training. Their gradients need only `x` and two sums for each channel, where those of the
// plain arithmetic would store and sum several tensors as large as `x`. Between the sums and their use, ranks that
// split the batch can add theirs up.
#include "ops/common/checks.h"
#include "ops/common/tasks.h"
#include "ops/convolution/convolution.h"
#include "ops/convolution/plane_loops.h"
#include "ops/nn/composite.h"
#include "tandem/ops/convolution.h"
#include "tandem/ops/creation.h"

namespace tandem {
namespace {

// Checks `x` and the `vectors` operands after it, and gives the type that has a number for each channel.
Type ChannelType(Op op, int vectors) {
  const Type x = op.operand(0).type();
  RequireFloat(x.dtype);
  Require(x.rank() >= 2, "expected a batch and channels, but got ", x);
  const Type vector{x.dtype, {x.shape[1]}};
  for (int i = 1; i <= vectors; ++i) {
    Require(Compatible(op.operand(i).type(), vector), "operand ", i, " must be ", vector,
            ", with a number for each channel, but is ", op.operand(i).type());
  }
  return vector;
}

Shape NonChannelAxes(Value x) {
  Shape axes = AllAxes(x);
  axes.erase(axes.begin() + 1);
  return axes;
}

// Every operand and result is like `x`, or has a number for each channel. `across` is the kind of the other axes.
ShardingRule ChannelRule(Op op, FactorKind across) {
  ShardingRule rule;
  ShardingRule::TensorFactors x;
  for (int axis = 0; axis < op.operand(0).rank(); ++axis) {
    x.push_back({rule.AddFactor(op.operand(0).dim(axis), axis == 1 ? FactorKind::kPassThrough : across)});
  }
  const ShardingRule::TensorFactors vector = {x[1]};
  for (const Value operand : op.operands()) rule.operands.push_back(operand.rank() == 1 ? vector : x);
  for (const Value result : op.results()) rule.results.push_back(result.rank() == 1 ? vector : x);
  return rule;
}

// `x` as [batch, channels, plane].
struct ChannelPlanes {
  explicit ChannelPlanes(Value x) : batch(x.dim(0)), channels(x.dim(1)), plane(ElementCount(SpatialDims(x))) {}

  // If so, the decomposition is faster, as its loops run across the channels.
  bool are_short() const { return plane < 16; }

  int64_t batch;
  int64_t channels;
  int64_t plane;
};

Types InferChannelSums(Op op) {
  const bool is_weighted = op.operand_count() == 3;
  if (!is_weighted) RequireOperands(op, 2);
  const Type vector = ChannelType(op, 1);
  if (is_weighted) {
    Require(Compatible(op.operand(2).type(), op.operand(0).type()), "the weights must be ", op.operand(0).type(),
            " like x, but are ", op.operand(2).type());
  }
  return {vector, vector};
}

Values DecomposeChannelSums(Op /*op*/, const Values& operands) {
  const Value x = operands[0];
  const Value deviation = x - PerChannel(operands[1], x);
  const Value weights = operands.size() == 3 ? operands[2] : deviation;
  return {Sum(weights, NonChannelAxes(x)), Sum(weights * deviation, NonChannelAxes(x))};
}

template <class T>
Kernel PrepareChannelSums(const KernelSetup& setup) {
  const ChannelPlanes x(setup.op().operand(0));
  if (x.are_short()) return setup.Decline("a channel of one image is shorter than a vector");
  return [x, is_weighted = setup.op().operand_count() == 3](const Launch& launch) {
    ParallelRanges(launch, x.channels, ItemsPerTask(x.batch * x.plane), [&](int64_t begin, int64_t end, int) {
      for (int64_t channel = begin; channel < end; ++channel) {
        double totals[2] = {};
        for (int64_t image = 0; image < x.batch; ++image) {
          const int64_t at = (image * x.channels + channel) * x.plane;
          PlaneLoops<T>::AddSums(x.plane, launch.operand<T>(0) + at, launch.operand<T>(1)[channel],
                                 is_weighted ? launch.operand<T>(2) + at : nullptr, totals);
        }
        for (int i = 0; i < 2; ++i) launch.result<T>(i)[channel] = static_cast<T>(totals[i]);
      }
    });
  };
}

Types InferChannelAffine(Op op) {
  RequireOperands(op, 4);
  ChannelType(op, 3);
  return {op.operand(0).type()};
}

Values DecomposeChannelAffine(Op /*op*/, const Values& operands) {
  const Value x = operands[0];
  const Value deviation = x - PerChannel(operands[1], x);
  const Value scaled = deviation * PerChannel(operands[2], x);
  return {scaled + PerChannel(operands[3], x)};
}

Values DifferentiateChannelAffine(const GradientRequest& request) {
  const Op op = request.op;
  const Value dy = request.result_gradients[0];
  const Value factor = op.operand(2);
  const Values sums = Build("channel_sums", op.operand(0), {op.operand(1), dy}).results();
  return {dy * PerChannel(factor, dy), -factor * sums[0], sums[1], sums[0]};
}

template <class T>
Kernel PrepareChannelAffine(const KernelSetup& setup) {
  const ChannelPlanes x(setup.op().operand(0));
  if (x.are_short()) return setup.Decline("a channel of one image is shorter than a vector");
  setup.MayOverwrite(0, 0);
  return [x](const Launch& launch) {
    ParallelRanges(launch, x.batch * x.channels, ItemsPerTask(x.plane), [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) {
        const auto number = [&](int operand) { return launch.operand<T>(operand)[i % x.channels]; };
        PlaneLoops<T>::Affine(x.plane, launch.operand<T>(0) + i * x.plane, number(1), number(2), number(3),
                              launch.result<T>() + i * x.plane);
      }
    });
  };
}

Types InferChannelMoments(Op op) {
  RequireOperands(op, 1);
  return Types(2, ChannelType(op, 0));
}

// The op has no sharding rule, so its decomposition and its gradient are built before partitioning, and this counts the
// whole batch.
double ElementsPerChannel(Value x) {
  return static_cast<double>(x.dim(0)) * static_cast<double>(ElementCount(SpatialDims(x)));
}

// A 16-bit type could hold neither the sums nor the count.
Values DecomposeChannelMoments(Op op) {
  const Value x = Widen(op.operand(0));
  const Value mean = Sum(x, NonChannelAxes(x)) / ElementsPerChannel(x);
  const Value variance = Build("channel_sums", x, {mean}).result(1) / ElementsPerChannel(x);
  return {CastIfNeeded(mean, op.result().dtype()), CastIfNeeded(variance, op.result().dtype())};
}

// The variance does not change with the mean that it is taken around, so the mean passes on only its own gradient.
Values DifferentiateChannelMoments(const GradientRequest& request) {
  const Op op = request.op;
  const Value x = Widen(op.operand(0));
  const Value mean = Widen(op.result(0));
  const auto per_element = [&](int result) {
    const Value gradient = request.result_gradients[result];
    return gradient ? Widen(gradient) / ElementsPerChannel(x) : Zeros(op.program(), mean.type());
  };
  const Value slope = per_element(1) * 2;
  return {CastIfNeeded(Build("channel_affine", x, {mean, slope, per_element(0)}).result(), op.result().dtype())};
}

}  // namespace

void AddBatchNormOps(Registrar& registrar) {
  AddOp(registrar, "channel_moments", "Each channel's mean and biased variance.", InferChannelMoments);
  AddDecomposition(registrar, "channel_moments", DecomposeChannelMoments);
  AddGradient(registrar, "channel_moments", DifferentiateChannelMoments);
  AddComposite(
      registrar,
      {"channel_affine", "(x - center) * factor + bias, with a center, factor and bias for each channel.",
       InferChannelAffine, DecomposeChannelAffine, [](Op op) { return ChannelRule(op, FactorKind::kPassThrough); },
       PrepareChannelAffine<float>, PrepareChannelAffine<double>, DifferentiateChannelAffine});
  AddComposite(registrar,
               {"channel_sums", "Each channel's sums of w and of w * (x - center), where w is x - center unless given.",
                InferChannelSums, DecomposeChannelSums, [](Op op) { return ChannelRule(op, FactorKind::kReduction); },
                PrepareChannelSums<float>, PrepareChannelSums<double>});
}

}  // namespace tandem
