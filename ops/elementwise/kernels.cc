// The elementwise kernels: they bring broadcast, strided and narrow operands to the contiguous loops of loops.h.
#include <algorithm>
#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "ops/common/broadcast.h"
#include "ops/common/convert.h"
#include "ops/common/copy.h"
#include "ops/common/row_walk.h"
#include "ops/common/tasks.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/op_loop.h"

namespace tandem {
namespace {

static_assert(kMostLoopOperands < RowWalk::kMaxTensors);

// An operand that a loop cannot read where it lies is staged, in blocks that stay in the first-level cache.
constexpr int64_t kBlockElements = 512;
struct alignas(64) Block {
  char bytes[kBlockElements * 8];
};

// An operand or the result.
struct Port {
  // Of an element in the tensor, and in the loop.
  int64_t stored_size;
  int64_t loop_size;
  std::optional<Conversion> conversion;
};

class StagedKernel {
 public:
  // The result is the last of `ports`, and the last tensor of `walk`.
  StagedKernel(ElementLoop loop, Affine affine, RowWalk walk, std::vector<Port> ports)
      : loop_(loop), affine_(affine), walk_(std::move(walk)), ports_(std::move(ports)) {
    for (int i = 0; i < std::ssize(ports_); ++i) stages_ = stages_ || ports_[i].conversion || walk_.step(i) == 0;
  }

  // Whether one call of the loop, on the tensors as they are, does it all.
  bool is_one_call() const {
    return !stages_ && walk_.dimensions().size() == 1 && walk_.elements() <= kElementsPerTask;
  }

  void operator()(const Launch& launch) const {
    ParallelRanges(launch, walk_.elements(), kElementsPerTask, [&](int64_t begin, int64_t end, int) {
      if (stages_) {
        walk_.ForEachRun(begin, end, [&](const RowWalk::Offsets& at, int64_t count) { RunStaged(launch, at, count); });
      } else {
        RunDirectly(launch, begin, end);
      }
    });
  }

 private:
  // Rows may be short, so all that does not change is read once.
  void RunDirectly(const Launch& launch, int64_t begin, int64_t end) const {
    const size_t result = ports_.size() - 1;
    std::array<char*, RowWalk::kMaxTensors> buffers{};
    RowWalk::Offsets sizes{};
    for (size_t i = 0; i <= result; ++i) {
      buffers[i] = static_cast<char*>(launch.c().buffers[i]);
      sizes[i] = ports_[i].stored_size;
    }
    walk_.ForEachRun(begin, end, [&](const RowWalk::Offsets& at, int64_t count) {
      void* rows[RowWalk::kMaxTensors];
      for (size_t i = 0; i <= result; ++i) rows[i] = buffers[i] + at[i] * sizes[i];
      loop_(count, rows, rows[result], affine_);
    });
  }

  void RunStaged(const Launch& launch, const RowWalk::Offsets& at, int64_t count) const {
    const int operands = static_cast<int>(ports_.size()) - 1;
    Block blocks[RowWalk::kMaxTensors];
    const void* in[kMostLoopOperands];
    for (int64_t done = 0; done < count; done += kBlockElements) {
      const int64_t length = std::min(kBlockElements, count - done);
      for (int i = 0; i < operands; ++i) {
        // A repeated element is staged once for the whole run.
        if (done > 0 && walk_.step(i) == 0) continue;
        in[i] = Stage(i, launch.operand<char>(i) + (at[i] + done) * ports_[i].stored_size, length, blocks[i]);
      }
      const Port& result = ports_[operands];
      char* out = launch.result<char>() + (at[operands] + done) * result.stored_size;
      loop_(length, in, result.conversion ? blocks[operands].bytes : out, affine_);
      if (result.conversion) (*result.conversion)(blocks[operands].bytes, out, length);
    }
  }

  // Where the loop finds the `count` elements of an operand that start at `first`.
  const void* Stage(int operand, const char* first, int64_t count, Block& block) const {
    const Port& port = ports_[operand];
    const bool repeats = walk_.step(operand) == 0;
    if (port.conversion) {
      (*port.conversion)(first, block.bytes, repeats ? 1 : count);
      first = block.bytes;
    }
    if (!repeats) return first;
    CopyRun(port.loop_size, count, first, 0, block.bytes, 1);
    return block.bytes;
  }

  ElementLoop loop_;
  Affine affine_;
  RowWalk walk_;
  std::vector<Port> ports_;
  bool stages_ = false;
};

}  // namespace

Kernel LoopKernel(const KernelSetup& setup) {
  const Op op = setup.op();
  const auto [loop, loop_types, affine] = FindOpLoop(op);
  const Shape shape = op.result().shape();
  std::vector<Shape> strides;
  std::vector<Port> ports;
  for (int i = 0; i <= op.operand_count(); ++i) {
    const bool is_result = i == op.operand_count();
    const Type type = is_result ? op.result().type() : op.operand(i).type();
    strides.push_back(is_result ? DenseStrides(shape) : BroadcastStrides(type.shape, setup.strides(i), shape));
    ports.push_back({SizeOf(type.dtype), SizeOf(loop_types[i]), {}});
    if (type.dtype == loop_types[i]) continue;
    ports.back().conversion = is_result ? Conversion(loop_types[i], type.dtype) : Conversion(type.dtype, loop_types[i]);
  }
  RowWalk walk(shape, strides);
  for (int i = 0; i < op.operand_count(); ++i) {
    // A transposed operand is better copied first, in tiles.
    if (walk.step(i) > 1) return nullptr;
  }
  HintOverwrites(setup);

  const int64_t count = walk.elements();
  StagedKernel staged(loop, affine, std::move(walk), std::move(ports));
  if (!staged.is_one_call()) return staged;
  return [loop = loop, count, affine = affine](const Launch& launch) {
    loop(count, launch.c().buffers, launch.result(), affine);
  };
}

Kernel CastKernel(const KernelSetup& setup) {
  const Type from = setup.op().operand(0).type();
  const DType to = setup.op().result().dtype();
  if (from.dtype == to) return IdentityKernel(setup);
  if (!setup.is_dense(0)) return nullptr;
  return [convert = Conversion(from.dtype, to), count = from.elements()](const Launch& launch) {
    convert(launch, launch.operand(0), launch.result(), count);
  };
}

Kernel IdentityKernel(const KernelSetup& setup) { return ViewKernel(setup, {{0, setup.strides(0)}}); }

}  // namespace tandem
