#include "ops/matmul/kernel.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "ops/common/convert.h"
#include "ops/common/tasks.h"
#include "ops/matmul/dims.h"
#include "ops/matmul/few_rows_loops.h"
#include "ops/matmul/gemm.h"

namespace tandem {
namespace {

using gemm::Extent;
using gemm::Matrix;

// In multiply-adds.
constexpr double kWorkPerTask = 1 << 18;
constexpr double kWorkForFewRows = 1 << 23;
constexpr double kWorkForSharing = 1 << 24;

// A task of fewer rows would spend much of its time waiting for a shared operand to come from the outer caches.
constexpr int64_t kFewestSharingRows = 4 * gemm::kRowMultiple;
constexpr int64_t kMostSharedElements = 4 << 20;

double Work(Extent extent) { return 1.0 * extent.rows * extent.columns * extent.depth; }

// An operand as a batch of matrices.
struct Layout {
  Shape batch_strides;
  int64_t row_stride;
  int64_t column_stride;

  template <class T>
  Matrix<const T> MatrixAt(const T* data, const Shape& batch_shape, int64_t index) const {
    for (size_t i = batch_shape.size(); i > 0; index /= batch_shape[--i]) {
      data += index % batch_shape[i - 1] * batch_strides[i - 1];
    }
    return {data, row_stride, column_stride};
  }
};

std::optional<Layout> FindLayout(const KernelSetup& setup, const MatMulDims& dims, int operand) {
  const DimGroups sizes = GroupDims(setup.op().operand(operand).shape(), dims, operand);
  const DimGroups strides = GroupDims(setup.strides(operand), dims, operand);
  const std::optional<int64_t> free = MergedStride(sizes.free, strides.free);
  const std::optional<int64_t> contracted = MergedStride(sizes.contracted, strides.contracted);
  if (!free || !contracted) return std::nullopt;
  return operand == 0 ? Layout{strides.batch, *free, *contracted} : Layout{strides.batch, *contracted, *free};
}

// Hands an epilogue the finished parts of a block that starts at the element `first` of a result `width` wide.
struct Finisher {
  void operator()(int64_t row, int64_t column, int64_t rows, int64_t columns) const {
    epilogue({first + row * width + column, rows, columns, width}, thread);
  }

  const Epilogue& epilogue;
  int64_t first;
  int64_t width;
  int thread;
};

// A batch of products, each cut into blocks of its result. A block is one task, which one thread computes.
class BlockedProduct {
 public:
  BlockedProduct(Shape batch_shape, Extent extent, Layout a, Layout b, int threads)
      : batch_shape_(std::move(batch_shape)),
        batch_(ElementCount(batch_shape_)),
        extent_(extent),
        a_(std::move(a)),
        b_(std::move(b)),
        threads_(threads),
        block_(extent) {
    if (batch_ == 0 || extent.rows == 0 || extent.columns == 0) return;
    if (SuitsSharing()) {
      CutRowsEverFiner();
      return;
    }
    const double wanted = std::min<double>(DivideRoundingUp(threads, batch_), Work(extent) / kWorkPerTask);
    const auto pieces = std::max<int64_t>(1, static_cast<int64_t>(wanted));
    if (extent.rows > extent.columns) {
      block_.rows = gemm::RoundUp(DivideRoundingUp(extent.rows, pieces), gemm::kRowMultiple);
      blocks_ = DivideRoundingUp(extent.rows, block_.rows);
    } else {
      block_.columns = gemm::RoundUp(DivideRoundingUp(extent.columns, pieces), gemm::kColumnMultiple);
      blocks_ = DivideRoundingUp(extent.columns, block_.columns);
    }
    blocks_per_task_ = static_cast<int64_t>(std::max(1.0, kWorkPerTask / (Work(block_) + 1)));
    scratch_per_thread_ = gemm::ScratchElements(block_);
    has_few_rows_ = HasFewRows();
  }

  int64_t scratch_elements() const {
    const int64_t shared = row_cuts_.empty() ? 0 : gemm::PackedElements(extent_.depth, extent_.columns);
    return threads_ * scratch_per_thread_ + shared;
  }

  template <class T>
  void Run(const Launch& launch, const T* a, const T* b, T* c, T* scratch, const Epilogue& epilogue) const {
    if (!row_cuts_.empty()) return RunSharing(launch, a, b, c, scratch, epilogue);
    ParallelRanges(launch, batch_ * blocks_, blocks_per_task_, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t index = task / blocks_;
        const int64_t row = extent_.rows > extent_.columns ? task % blocks_ * block_.rows : 0;
        const int64_t column = extent_.rows > extent_.columns ? 0 : task % blocks_ * block_.columns;
        const Extent block{std::min(block_.rows, extent_.rows - row),
                           std::min(block_.columns, extent_.columns - column), extent_.depth};
        const int64_t first = (index * extent_.rows + row) * extent_.columns + column;
        const Finisher finish{epilogue, first, extent_.columns, thread};
        // A function that holds a reference allocates nothing.
        Multiply<T>(block, a_.MatrixAt(a, batch_shape_, index).From(row),
                    b_.MatrixAt(b, batch_shape_, index).From(0, column), {c + first, extent_.columns},
                    scratch + thread * scratch_per_thread_, epilogue ? std::cref(finish) : gemm::Finished());
      }
    });
  }

 private:
  // With one block for each thread, all wait for the slowest core. Smaller blocks would each pack the right operand
  // anew, unless they share it.
  bool SuitsSharing() const {
    return threads_ > 1 && batch_ == 1 && Work(extent_) >= kWorkForSharing &&
           extent_.rows >= 4 * threads_ * kFewestSharingRows &&
           gemm::PackedElements(extent_.depth, extent_.columns) <= kMostSharedElements;
  }

  // The early tasks are large and efficient, and the late ones small, so that the threads end together.
  void CutRowsEverFiner() {
    row_cuts_ = {0};
    for (int64_t left = extent_.rows; left > 0; left = extent_.rows - row_cuts_.back()) {
      const int64_t rows = std::max(kFewestSharingRows, gemm::RoundUp(left / (2 * threads_), gemm::kRowMultiple));
      row_cuts_.push_back(row_cuts_.back() + std::min(rows, left));
    }
    scratch_per_thread_ = gemm::ScratchElements({row_cuts_[1], extent_.columns, extent_.depth});
  }

  template <class T>
  void RunSharing(const Launch& launch, const T* a, const T* b, T* c, T* scratch, const Epilogue& epilogue) const {
    const gemm::Shared<T> shared{scratch + threads_ * scratch_per_thread_};
    launch.ParallelFor(gemm::SharedParts(extent_), [&](int64_t part, int) {
      gemm::Kernels<T>::PackPart(extent_, b_.MatrixAt(b, batch_shape_, 0), part, shared);
    });
    launch.ParallelFor(std::ssize(row_cuts_) - 1, [&](int64_t task, int thread) {
      const int64_t row = row_cuts_[task];
      const Finisher finish{epilogue, row * extent_.columns, extent_.columns, thread};
      gemm::Kernels<T>::MultiplyShared(
          {row_cuts_[task + 1] - row, extent_.columns, extent_.depth}, a_.MatrixAt(a, batch_shape_, 0).From(row),
          shared, {c + row * extent_.columns, extent_.columns}, scratch + thread * scratch_per_thread_,
          epilogue ? std::cref(finish) : gemm::Finished());
    });
  }

  // Small products are left to gemm, so that their sums have the same order for any number of rows.
  bool HasFewRows() const {
    const bool is_readable = b_.column_stride == 1 || (b_.row_stride == 1 && a_.column_stride == 1);
    const Extent padded{gemm::kRowMultiple, extent_.columns, extent_.depth};
    return extent_.rows < gemm::kRowMultiple && is_readable && Work(padded) >= kWorkForFewRows;
  }

  template <class T>
  void Multiply(Extent block, Matrix<const T> a, Matrix<const T> b, Matrix<T> c, T* scratch,
                const gemm::Finished& finished) const {
    if constexpr (std::is_same_v<T, float>) {
      if (has_few_rows_) {
        gemm::MultiplyFewRows(block, a, b, c);
        if (finished) finished(0, 0, block.rows, block.columns);
        return;
      }
    }
    gemm::Kernels<T>::Multiply(block, a, b, c, scratch, finished);
  }

  Shape batch_shape_;
  int64_t batch_;
  Extent extent_;
  Layout a_;
  Layout b_;
  int64_t threads_;
  // Where the tasks' rows begin and end, if they share the right operand. If not, each task is some of `blocks_`.
  std::vector<int64_t> row_cuts_;
  Extent block_;
  int64_t blocks_ = 0;
  int64_t blocks_per_task_ = 1;
  int64_t scratch_per_thread_ = 0;
  bool has_few_rows_ = false;
};

template <class T>
Product Direct(const BlockedProduct& product) {
  return {product.scratch_elements() * int64_t{sizeof(T)},
          [product](const Launch& launch, void* result, void* workspace, const Epilogue& epilogue) {
            product.Run(launch, launch.operand<T>(0), launch.operand<T>(1), static_cast<T*>(result),
                        static_cast<T*>(workspace), epilogue);
          }};
}

// Multiplies and sums 16-bit floats as floats, and rounds once.
std::optional<Product> Widened(const KernelSetup& setup, const BlockedProduct& product) {
  if (!setup.is_dense(0) || !setup.is_dense(1)) return std::nullopt;
  const int64_t scratch = product.scratch_elements();
  const int64_t a_count = setup.op().operand(0).type().elements();
  const int64_t b_count = setup.op().operand(1).type().elements();
  const int64_t c_count = setup.op().result().type().elements();
  const Conversion widen(setup.op().operand(0).dtype(), DType::kF32);
  const Conversion narrow(DType::kF32, setup.op().operand(0).dtype());
  const auto run = [=](const Launch& launch, void* result, void* workspace, const Epilogue& epilogue) {
    float* a = static_cast<float*>(workspace) + scratch;
    float* b = a + a_count;
    float* c = b + b_count;
    widen(launch, launch.operand(0), a, a_count);
    widen(launch, launch.operand(1), b, b_count);
    const auto round = [&](const Patch& patch, int thread) {
      patch.ForEachRun(
          [&](int64_t begin, int64_t end) { narrow(c + begin, static_cast<uint16_t*>(result) + begin, end - begin); });
      if (epilogue) epilogue(patch, thread);
    };
    product.Run<float>(launch, a, b, c, static_cast<float*>(workspace), std::cref(round));
  };
  return Product{(scratch + a_count + b_count + c_count) * int64_t{sizeof(float)}, run};
}

}  // namespace

std::optional<Product> PlanProduct(const KernelSetup& setup) {
  const Op op = setup.op();
  const MatMulDims dims = MatMulAttributes(op);
  const std::optional<Layout> a = FindLayout(setup, dims, 0);
  const std::optional<Layout> b = FindLayout(setup, dims, 1);
  if (!a || !b) return std::nullopt;
  const DimGroups left = GroupDims(op.operand(0).shape(), dims, 0);
  const DimGroups right = GroupDims(op.operand(1).shape(), dims, 1);
  const Extent extent{ElementCount(left.free), ElementCount(right.free), ElementCount(left.contracted)};
  const BlockedProduct product(left.batch, extent, *a, *b, setup.thread_count());
  const DType dtype = op.operand(0).dtype();
  if (dtype == DType::kF32) return Direct<float>(product);
  if (dtype == DType::kF64) return Direct<double>(product);
  return Widened(setup, product);
}

}  // namespace tandem
