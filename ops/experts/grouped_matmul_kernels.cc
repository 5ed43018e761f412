// The CPU's kernels of grouped_matmul and its gradient. An expert has a short run of rows in each row of the batch, so
// the kernels collect its rows into blocks and multiply those. Rows that no expert has cost no product.
#include <algorithm>
#include <functional>
#include <numeric>
#include <span>

#include "ops/common/tasks.h"
#include "ops/experts/experts.h"
#include "ops/matmul/gemm.h"

namespace tandem::experts {
namespace {

constexpr int64_t kBlock = 40 * gemm::kRowMultiple;

using Rows = std::span<const int64_t>;

// The rows of the buffers by expert, as a list at the start of the workspace. After it, each thread has room of its
// own.
class Workspace {
 public:
  Workspace(const KernelSetup& setup, int64_t bytes_per_thread)
      : batch_(setup.op().operand(0).dim(0)),
        groups_(setup.op().operand(0).dim(1)),
        capacity_(setup.op().operand(0).dim(2)),
        experts_(setup.op().operand(2).dim(1)),
        list_bytes_(gemm::RoundUp((experts_ + 1 + rows()) * SizeOf(DType::kI64), kAlignment)),
        thread_bytes_(gemm::RoundUp(bytes_per_thread, kAlignment)) {
    setup.set_workspace_bytes(list_bytes_ + setup.thread_count() * thread_bytes_);
  }

  int64_t rows() const { return batch_ * groups_ * capacity_; }
  int64_t experts() const { return experts_; }

  // Makes the list from the counts, and throws if they do not fit the buffers.
  void ListRows(const Launch& launch) const {
    const int64_t* counts = launch.operand<int64_t>(2);
    int64_t* ends = launch.workspace<int64_t>();
    int64_t* list = ends + experts_ + 1;
    // Each expert's entry first holds where its part of the list starts, and moves on as that is filled.
    std::fill_n(ends, experts_ + 1, 0);
    ForEachRun(counts, [&](int64_t expert, int64_t /*first*/, int64_t count) { ends[expert + 1] += count; });
    std::partial_sum(ends, list, ends);
    ForEachRun(counts, [&](int64_t expert, int64_t first, int64_t count) {
      std::iota(list + ends[expert], list + ends[expert] + count, first);
      ends[expert] += count;
    });
  }

  Rows RowsOf(const Launch& launch, int64_t expert) const {
    const int64_t* ends = launch.workspace<int64_t>();
    const int64_t* list = ends + experts_ + 1;
    return {list + (expert == 0 ? 0 : ends[expert - 1]), list + ends[expert]};
  }

  template <class T>
  T* RoomOf(const Launch& launch, int thread) const {
    return reinterpret_cast<T*>(launch.workspace<char>() + list_bytes_ + thread * thread_bytes_);
  }

 private:
  static constexpr int64_t kAlignment = 64;

  // Calls visit(expert, first row, count) for each expert in each buffer.
  template <class Visitor>
  void ForEachRun(const int64_t* counts, const Visitor& visit) const {
    for (int64_t buffer = 0, i = 0; buffer < batch_ * groups_; ++buffer) {
      for (int64_t used = 0; i < (buffer + 1) * (experts_ / groups_); used += counts[i++]) {
        Require(counts[i] >= 0 && counts[i] <= capacity_ - used, "the count ", counts[i], " at position ", i,
                " does not fit a buffer that has ", capacity_ - used, " of its ", capacity_,
                " rows left; take the counts from the buffers' own route");
        visit(i % experts_, buffer * capacity_ + used, counts[i]);
      }
    }
  }

  int64_t batch_;
  int64_t groups_;
  int64_t capacity_;
  int64_t experts_;
  int64_t list_bytes_;
  int64_t thread_bytes_;
};

// Those of `rows` that are in the block which starts at `first`.
Rows BlockOf(Rows rows, int64_t first) { return rows.subspan(first, std::min(kBlock, std::ssize(rows) - first)); }

// Copies `width` elements of each row to `to`, one row after another.
template <class T>
gemm::Matrix<const T> Collect(gemm::Matrix<const T> from, Rows rows, int64_t width, T* to) {
  for (int64_t i = 0; i < std::ssize(rows); ++i) std::copy_n(from.From(rows[i]).data, width, to + i * width);
  return {to, width};
}

}  // namespace

// A task is one block of one expert's rows.
template <class T>
Kernel PrepareGroupedMatMul(const KernelSetup& setup) {
  const int64_t depth = setup.op().operand(0).dim(3);
  const int64_t columns = setup.op().result().dim(3);
  const bool is_transposed = setup.op().get<bool>("transpose_b", false);
  const int64_t scratch = gemm::ScratchElements({kBlock, columns, depth});
  const Workspace workspace(setup, (scratch + kBlock * (depth + columns)) * sizeof(T));
  return [=](const Launch& launch) {
    workspace.ListRows(launch);
    T* y = launch.result<T>();
    ParallelRanges(launch, workspace.rows() * columns, kElementsPerTask,
                   [&](int64_t begin, int64_t end, int) { std::fill(y + begin, y + end, T{0}); });
    int64_t most_rows = 0;
    for (int64_t expert = 0; expert < workspace.experts(); ++expert) {
      most_rows = std::max<int64_t>(most_rows, std::ssize(workspace.RowsOf(launch, expert)));
    }
    const int64_t blocks = columns == 0 ? 0 : DivideRoundingUp(most_rows, kBlock);
    ParallelRanges(launch, workspace.experts() * blocks, 1, [&](int64_t task, int64_t /*end*/, int thread) {
      const int64_t expert = task / blocks;
      const Rows all = workspace.RowsOf(launch, expert);
      if (task % blocks * kBlock >= std::ssize(all)) return;
      const Rows rows = BlockOf(all, task % blocks * kBlock);
      T* room = workspace.RoomOf<T>(launch, thread);
      T* product = room + scratch;
      const auto x = Collect<T>({launch.operand<T>(0), depth}, rows, depth, product + kBlock * columns);
      const gemm::Matrix<const T> w{launch.operand<T>(1) + expert * depth * columns, is_transposed ? depth : columns};
      gemm::Kernels<T>::Multiply({std::ssize(rows), columns, depth}, x, is_transposed ? w.Transposed() : w,
                                 {product, columns}, room);
      for (int64_t i = 0; i < std::ssize(rows); ++i) std::copy_n(product + i * columns, columns, y + rows[i] * columns);
    });
  };
}

// A task is one block of the rows of one expert's matrix. It adds up the products of that expert's blocks in order.
template <class T>
Kernel PrepareGroupedMatMulGrad(const KernelSetup& setup) {
  const int64_t height = setup.op().result().dim(1);
  const int64_t columns = setup.op().result().dim(2);
  const int64_t blocks = columns == 0 ? 0 : DivideRoundingUp(height, kBlock);
  const int64_t scratch = gemm::ScratchElements({kBlock, columns, kBlock});
  const Workspace workspace(setup, (scratch + kBlock * (kBlock + 2 * columns)) * sizeof(T));
  return [=](const Launch& launch) {
    workspace.ListRows(launch);
    ParallelRanges(launch, workspace.experts() * blocks, 1, [&](int64_t task, int64_t /*end*/, int thread) {
      const int64_t expert = task / blocks;
      const int64_t top = task % blocks * kBlock;
      const int64_t length = std::min(kBlock, height - top);
      T* sums = launch.result<T>() + (expert * height + top) * columns;
      std::fill_n(sums, length * columns, T{0});
      T* room = workspace.RoomOf<T>(launch, thread);
      T* product = room + scratch;
      const Rows all = workspace.RowsOf(launch, expert);
      for (int64_t first = 0; first < std::ssize(all); first += kBlock) {
        const Rows rows = BlockOf(all, first);
        const auto a = Collect<T>({launch.operand<T>(0) + top, height}, rows, length, product + 2 * kBlock * columns);
        const auto b = Collect<T>({launch.operand<T>(1), columns}, rows, columns, product + kBlock * columns);
        gemm::Kernels<T>::Multiply({length, columns, std::ssize(rows)}, a.Transposed(), b, {product, columns}, room);
        std::transform(sums, sums + length * columns, product, sums, std::plus<T>());
      }
    });
  };
}

template Kernel PrepareGroupedMatMul<float>(const KernelSetup&);
template Kernel PrepareGroupedMatMul<double>(const KernelSetup&);
template Kernel PrepareGroupedMatMulGrad<float>(const KernelSetup&);
template Kernel PrepareGroupedMatMulGrad<double>(const KernelSetup&);

}  // namespace tandem::experts
