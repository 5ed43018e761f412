#include "ops/convolution/cuda/fold.h"
#include "ops/cuda/packs.h"

namespace tandem::cuda {
namespace {

// A thread for each element of the result.
template <class C>
struct FoldKernel : FoldArgs {
  TANDEM_DEVICE void operator()() const {
    for (int64_t item = FirstItem(); item < lines.elements(); item += ItemStride()) {
      const int64_t row = item / lines.inner;
      const int64_t first = row / lines.length * size * count * lines.inner + item % lines.inner;
      C total = 0;
      for (int64_t k = 0, start = row % lines.length; k < size && start >= 0; ++k, start -= dilation) {
        if (start % stride != 0 || start / stride >= count) continue;
        total += ReadElement<C>(dtype, windows, first + (k * count + start / stride) * lines.inner);
      }
      WriteElement(total, dtype, y, item);
    }
  }
};

}  // namespace

void Enqueue(const StreamContext& stream, const FoldArgs& args) {
  const Grid grid = GridOver(args.lines.elements());
  args.dtype == DType::kF64 ? Start(stream, grid, FoldKernel<double>{args})
                            : Start(stream, grid, FoldKernel<float>{args});
}

}  // namespace tandem::cuda
