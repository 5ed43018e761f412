#include <algorithm>
#include <limits>

#include "ops/common/convert.h"
#include "ops/common/row_walk.h"
#include "ops/common/tasks.h"
#include "ops/random/philox.h"
#include "ops/random/random.h"

namespace tandem {
namespace {

// Pairs the elements of a result, which may be a shard, with their random numbers.
class ShardDraws {
 public:
  ShardDraws(Op op, bool normal)
      : place_(PlaceInSequence(op)),
        state_operand_(op.operand_count() - 1),
        key_(op.get<uint32_t>("key")),
        normal_(normal) {}

  // Calls body(first element, count, numbers) for pieces of at most DrawBuffer::kMaxCount elements.
  template <class Body>
  void ForEachPiece(const Launch& launch, const Body& body) const {
    const auto* state = launch.operand<int64_t>(state_operand_);
    const RandomSequence sequence{static_cast<uint64_t>(state[0]), key_, static_cast<uint32_t>(state[1]), normal_};
    // In a shard that is one column wide, neighbours are far apart in the whole.
    const int64_t piece = place_.walk.step(0) == 1 ? DrawBuffer::kMaxCount : 1;
    ParallelRanges(launch, place_.walk.elements(), kElementsPerTask, [&](int64_t begin, int64_t end, int) {
      DrawBuffer buffer;
      place_.walk.ForEachRun(begin, end, [&](const RowWalk::Offsets& at, int64_t count) {
        for (int64_t done = 0; done < count; done += piece) {
          const int64_t length = std::min(piece, count - done);
          body(at[1] + done, length, Draw(sequence, place_.first + at[0] + done * place_.walk.step(0), length, buffer));
        }
      });
    });
  }

 private:
  SequencePlace place_;
  int state_operand_;
  uint32_t key_;
  bool normal_;
};

// No element exceeds `ceiling`.
Kernel DistributionKernel(Op op, bool normal, Distribution distribution, double ceiling) {
  const DType dtype = op.result().dtype();
  return [distribution, ceiling, draws = ShardDraws(op, normal), convert = Conversion(DType::kF64, dtype),
          size = SizeOf(dtype)](const Launch& launch) {
    draws.ForEachPiece(launch, [&](int64_t first, int64_t count, const float* numbers) {
      double values[DrawBuffer::kMaxCount];
      for (int64_t i = 0; i < count; ++i) {
        values[i] = std::min(distribution.offset + distribution.spread * numbers[i], ceiling);
      }
      convert(values, launch.result<char>() + first * size, count);
    });
  };
}

// T is the compute type.
template <class T>
Kernel TypedDropoutKernel(Op op) {
  const DType dtype = op.result().dtype();
  return [dropout = DropoutAttributes(op), draws = ShardDraws(op, /*normal=*/false),
          widen = Conversion(dtype, DTypeOf<T>()), narrow = Conversion(DTypeOf<T>(), dtype),
          size = SizeOf(dtype)](const Launch& launch) {
    draws.ForEachPiece(launch, [&](int64_t first, int64_t count, const float* numbers) {
      const auto factor = static_cast<T>(dropout.factor);
      T values[DrawBuffer::kMaxCount];
      widen(launch.operand<char>(0) + first * size, values, count);
      for (int64_t i = 0; i < count; ++i) {
        // Chosen by index, as a branch on a random number cannot be predicted.
        const T outcomes[] = {values[i] * factor, 0};
        values[i] = outcomes[numbers[i] < dropout.rate];
      }
      narrow(values, launch.result<char>() + first * size, count);
    });
  };
}

}  // namespace

Kernel UniformKernel(const KernelSetup& setup) {
  const Op op = setup.op();
  return DistributionKernel(op, /*normal=*/false, UniformAttributes(op), UniformCeiling(op));
}

Kernel NormalKernel(const KernelSetup& setup) {
  return DistributionKernel(setup.op(), /*normal=*/true, NormalAttributes(setup.op()),
                            std::numeric_limits<double>::infinity());
}

Kernel DropoutKernel(const KernelSetup& setup) {
  setup.MayOverwrite(0, 0);
  const Op op = setup.op();
  return op.result().dtype() == DType::kF64 ? TypedDropoutKernel<double>(op) : TypedDropoutKernel<float>(op);
}

}  // namespace tandem
