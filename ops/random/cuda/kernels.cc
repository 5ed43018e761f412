// The CUDA kernels of the random ops.
#include <limits>

#include "ops/cuda/families.h"
#include "ops/random/analysis.h"
#include "ops/random/cuda/draws.h"

namespace tandem::cuda {
namespace {

Draws DrawsOf(Op op) {
  const SequencePlace place = PlaceInSequence(op);
  return {op.result().dtype(), ToWalk<2>(place.walk.dimensions()), place.first, op.get<uint32_t>("key")};
}

Kernel PrepareDistribution(const KernelSetup& setup) {
  const Op op = setup.op();
  const bool normal = op.is("random_normal");
  const auto [offset, spread] = normal ? NormalAttributes(op) : UniformAttributes(op);
  const double ceiling = normal ? std::numeric_limits<double>::infinity() : UniformCeiling(op);
  return [prepared = DistributionArgs{DrawsOf(op), normal, offset, spread, ceiling}](const Launch& launch) {
    DistributionArgs args = prepared;
    args.draws.state = launch.operand<int64_t>(0);
    args.draws.result = launch.result();
    Enqueue(StreamOf(launch), args);
  };
}

Kernel PrepareDropout(const KernelSetup& setup) {
  const auto [rate, factor] = DropoutAttributes(setup.op());
  setup.MayOverwrite(0, 0);
  return [prepared = DropoutArgs{DrawsOf(setup.op()), rate, factor}](const Launch& launch) {
    DropoutArgs args = prepared;
    args.x = launch.operand(0);
    args.draws.state = launch.operand<int64_t>(1);
    args.draws.result = launch.result();
    Enqueue(StreamOf(launch), args);
  };
}

}  // namespace

void AddRandomKernels(const AddFunction& add) {
  add("random_uniform", PrepareDistribution, 0);
  add("random_normal", PrepareDistribution, 0);
  add("dropout", PrepareDropout, 0);
}

}  // namespace tandem::cuda
