// A reduction runs as a series of passes, each of which shortens one dimension by a bounded factor. So a long sum is a
// tree, whose error grows with the logarithm of its length, and every pass has work for many threads.
#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "ops/common/convert.h"
#include "ops/common/copy.h"
#include "ops/common/tasks.h"
#include "ops/reduce/reduce.h"

namespace tandem {
namespace {

// Takes [outer, length, inner] to [outer, chunks(), inner].
struct Pass {
  // The columns of a task, whose totals stay in the first-level cache.
  static constexpr int64_t kTile = 2048;

  int64_t outer;
  int64_t length;
  int64_t inner;

  // Along a row, each vector lane has a total of its own, so a chunk can be longer. Across rows, the
  // first row is copied and the others go in fours.
  int64_t chunk() const { return inner == 1 ? 1024 : 65; }
  int64_t chunks() const { return DivideRoundingUp(length, chunk()); }
  int64_t results() const { return outer * chunks() * inner; }

  void Run(const Launch& launch, const ReductionLoops& loops, int64_t size, const char* x, char* out) const {
    const int64_t tiles = DivideRoundingUp(inner, kTile);
    const int64_t per_outer = chunks();
    const int64_t per_task = ItemsPerTask(std::min(length, chunk()) * std::min(inner, kTile));
    ParallelRanges(launch, outer * per_outer * tiles, per_task, [&](int64_t begin, int64_t end, int) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t result_row = item / tiles;
        const int64_t column = item % tiles * kTile;
        const int64_t first = result_row % per_outer * chunk();
        const int64_t rows = std::min(chunk(), length - first);
        const char* from = x + ((result_row / per_outer * length + first) * inner + column) * size;
        char* to = out + (result_row * inner + column) * size;
        if (inner == 1) {
          loops.along_row(from, rows, to);
        } else {
          loops.across_rows(from, rows, inner, std::min(kTile, inner - column), to);
        }
      }
    });
  }
};

ReductionLoops FindLoops(Reduction reduction, DType compute) {
  return IsFloat(compute) ? FloatReductionLoops(reduction, compute == DType::kF64)
                          : IntegerReductionLoops(reduction, compute == DType::kI64);
}

// A type that is narrower than its compute type is widened into the workspace first, and rounded once at the end.
class PassesKernel {
 public:
  PassesKernel(const Type& operand, Reduction reduction, std::vector<Pass> passes)
      : loops_(FindLoops(reduction, ComputeType(operand.dtype))),
        size_(SizeOf(ComputeType(operand.dtype))),
        operand_elements_(operand.elements()),
        passes_(std::move(passes)) {
    if (const DType compute = ComputeType(operand.dtype); compute != operand.dtype) {
      widen_.emplace(operand.dtype, compute);
      narrow_.emplace(compute, operand.dtype);
    }
  }

  int64_t workspace_bytes() const {
    int64_t elements = widen_ ? operand_elements_ : 0;
    for (const Pass& pass : passes_) elements += WritesResult(pass) ? 0 : pass.results();
    return elements * size_;
  }

  void operator()(const Launch& launch) const {
    const char* from = launch.operand<char>(0);
    char* spare = launch.workspace<char>();
    if (widen_) {
      (*widen_)(launch, from, spare, operand_elements_);
      from = std::exchange(spare, spare + operand_elements_ * size_);
    }
    for (const Pass& pass : passes_) {
      char* to = WritesResult(pass) ? launch.result<char>() : std::exchange(spare, spare + pass.results() * size_);
      pass.Run(launch, loops_, size_, from, to);
      from = to;
    }
    if (narrow_) (*narrow_)(launch, from, launch.result(), passes_.back().results());
  }

 private:
  bool WritesResult(const Pass& pass) const { return !narrow_ && &pass == &passes_.back(); }

  ReductionLoops loops_;
  int64_t size_;
  int64_t operand_elements_;
  std::vector<Pass> passes_;
  std::optional<Conversion> widen_;
  std::optional<Conversion> narrow_;
};

}  // namespace

Kernel ReductionKernel(const KernelSetup& setup, Reduction reduction) {
  const Type operand = setup.op().operand(0).type();
  if (operand.elements() == 0) return FillKernel(setup, Identity(reduction, operand.dtype));
  std::vector<Pass> passes = PlanPasses<Pass>(operand.shape, ReducedAxes(setup.op()));
  if (passes.empty()) return ViewKernel(setup, {{0, DenseStrides(setup.op().result().shape())}});
  PassesKernel kernel(operand, reduction, std::move(passes));
  setup.set_workspace_bytes(kernel.workspace_bytes());
  return kernel;
}

}  // namespace tandem
