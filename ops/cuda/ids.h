// Operands that hold ids or indices, as kernels take them.
#ifndef OPS_CUDA_IDS_H_
#define OPS_CUDA_IDS_H_

#include <cstdint>

#include "ops/cuda/grid.h"

namespace tandem::cuda {

struct Ids {
  constexpr int64_t operator[](int64_t position) const {
    return is_wide ? static_cast<const int64_t*>(data)[position] : static_cast<const int32_t*>(data)[position];
  }
  constexpr bool IsValid(int64_t position) const { return (*this)[position] >= 0 && (*this)[position] < vocabulary; }
  // The id's place in the window, or -1 if it is outside. So a bad id leads to no access.
  constexpr int64_t Place(int64_t position) const {
    const int64_t id = (*this)[position];
    return id >= start && id - start < size ? id - start : -1;
  }

  // Enough to check them all, and to do `items` of other work.
  constexpr Grid GridFor(int64_t items) const { return GridOver(items > count ? items : count); }

  Ids BoundTo(const StreamContext& stream, const void* operand) const {
    Ids bound = *this;
    bound.data = operand;
    bound.fault = stream.device->fault;
    bound.label = stream.label;
    return bound;
  }

  bool is_wide;
  int64_t count;
  // The window that this rank holds, and the whole range.
  int64_t start;
  int64_t size;
  int64_t vocabulary;
  // A DeviceFault::format for a bad id, its position and the vocabulary.
  const char* complaint;
  const void* data = nullptr;
  DeviceFault* fault = nullptr;
  const char* label = nullptr;
};

}  // namespace tandem::cuda

#endif  // OPS_CUDA_IDS_H_
