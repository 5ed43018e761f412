#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "ops/common/checks.h"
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
  ShardDraws(Op op, bool normal) : ShardDraws(op, normal, PositionAttributes(op, op.result().shape())) {}

  // Calls body(first element, count, numbers) for pieces of at most DrawBuffer::kMaxCount elements.
  template <class Body>
  void ForEachPiece(const Launch& launch, const Body& body) const {
    const auto* state = launch.operand<int64_t>(state_operand_);
    const RandomSequence sequence{static_cast<uint64_t>(state[0]), key_, static_cast<uint32_t>(state[1]), normal_};
    // In a shard that is one column wide, neighbours are far apart in the whole.
    const int64_t piece = walk_.step(0) == 1 ? DrawBuffer::kMaxCount : 1;
    ParallelRanges(launch, walk_.elements(), kElementsPerTask, [&](int64_t begin, int64_t end, int) {
      DrawBuffer buffer;
      walk_.ForEachRun(begin, end, [&](const RowWalk::Offsets& at, int64_t count) {
        for (int64_t done = 0; done < count; done += piece) {
          const int64_t length = std::min(piece, count - done);
          body(at[1] + done, length, Draw(sequence, first_ + at[0] + done * walk_.step(0), length, buffer));
        }
      });
    });
  }

 private:
  ShardDraws(Op op, bool normal, const ShardPosition& position)
      : walk_(op.result().shape(), {DenseStrides(position.global_shape), DenseStrides(op.result().shape())}),
        first_(std::inner_product(position.offsets.begin(), position.offsets.end(),
                                  DenseStrides(position.global_shape).begin(), int64_t{0})),
        state_operand_(op.operand_count() - 1),
        key_(op.get<uint32_t>("key")),
        normal_(normal) {}

  // Over the whole tensor, and over the shard.
  RowWalk walk_;
  int64_t first_;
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

double Rounded(double value, DType dtype) {
  alignas(8) char element[8];
  Conversion(DType::kF64, dtype)(&value, element, 1);
  Conversion(dtype, DType::kF64)(element, &value, 1);
  return value;
}

// A number just under `high` that does not round up to it; `low` if there is none above that.
double CeilingBelow(double low, double high, DType dtype) {
  const double excluded = Rounded(high, dtype);
  for (double gap = high - std::nextafter(high, low); gap < high - low; gap *= 2) {
    if (Rounded(high - gap, dtype) < excluded) return high - gap;
  }
  return low;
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
  const Distribution uniform = UniformAttributes(op);
  return DistributionKernel(op, /*normal=*/false, uniform,
                            CeilingBelow(uniform.offset, op.get<double>("high", 1), op.result().dtype()));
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
