// Converting elements from one type to another.
#ifndef OPS_COMMON_CONVERT_H_
#define OPS_COMMON_CONVERT_H_

#include <cstdint>

#include "tandem/kernel.h"

namespace tandem {

// The type in which kernels compute on `dtype`, and which holds all its values: f32, f64, i64 or u64.
DType ComputeType(DType dtype);

// Floats round to nearest even; to f16 and bf16 they go by way of f32. A float becomes an integer by dropping its
// fraction, saturates, and gives 0 if it is NaN. Integers wrap round. Anything but zero is true.
class Conversion {
 public:
  Conversion(DType from, DType to);

  void operator()(const void* from, void* to, int64_t count) const;
  // The same, on the device's threads.
  void operator()(const Launch& launch, const void* from, void* to, int64_t count) const;

 private:
  using Loop = void (*)(const void*, void*, int64_t);

  int64_t from_size_;
  int64_t to_size_;
  // To the source's compute type, and on from there. One is null where it would only copy.
  Loop widen_ = nullptr;
  Loop narrow_ = nullptr;
};

}  // namespace tandem

#endif  // OPS_COMMON_CONVERT_H_
