// Strided tensors of one shape, in a form that a kernel can take as an argument.
#ifndef OPS_CUDA_WALK_H_
#define OPS_CUDA_WALK_H_

#include <cstdint>

#include "ops/cuda/grid.h"
#include "tandem/c/base.h"

namespace tandem::cuda {

template <int kTensors>
struct Walk {
  // Up to a pack's worth of one row.
  struct Run {
    int64_t at[kTensors];
    int count;
  };

  // How many runs of `pack` elements cover the rows.
  constexpr int64_t runs(int pack) const { return CeilDiv(sizes[0], pack) * rows; }
  // A tensor's stride along a row.
  constexpr int64_t step(int tensor) const { return strides[0][tensor]; }

  constexpr Run Find(int64_t run, int pack) const {
    Run found{};
    int64_t size = CeilDiv(sizes[0], pack);
    for (int axis = 0; axis < rank; ++axis) {
      const int64_t rest = axis + 1 < rank ? run / size : 0;
      int64_t index = run - rest * size;
      if (axis == 0) {
        index *= pack;
        found.count = sizes[0] - index < pack ? static_cast<int>(sizes[0] - index) : pack;
      }
      for (int tensor = 0; tensor < kTensors; ++tensor) found.at[tensor] += index * strides[axis][tensor];
      run = rest;
      if (axis + 1 < rank) size = sizes[axis + 1];
    }
    return found;
  }

  // Dimensions go from the row outwards. There is at least one.
  int rank;
  int64_t rows;
  int64_t sizes[TDM_MAX_RANK];
  int64_t strides[TDM_MAX_RANK][kTensors];
};

// A tensor as [outer, length, inner], for an op that works along one axis.
struct Lines {
  constexpr int64_t count() const { return outer * inner; }
  constexpr int64_t elements() const { return count() * length; }
  // Where an element of a line is.
  constexpr int64_t At(int64_t line, int64_t index) const {
    return (line / inner * length + index) * inner + line % inner;
  }

  int64_t outer;
  int64_t length;
  int64_t inner;
};

}  // namespace tandem::cuda

#endif  // OPS_CUDA_WALK_H_
