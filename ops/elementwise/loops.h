// The inner loops of the elementwise kernels, over contiguous elements.
#ifndef OPS_ELEMENTWISE_LOOPS_H_
#define OPS_ELEMENTWISE_LOOPS_H_

#include <cstdint>
#include <string_view>

#include "ops/common/scalars.h"

namespace tandem {

// `out` may be one of `in`.
using ElementLoop = void (*)(int64_t count, const void* const* in, void* out, const Affine& affine);

// The Highway loop of an op on f32 or f64, for the best instruction set of this machine. Null if there is none.
ElementLoop FindFloatLoop(std::string_view op, bool is_double);

// The loop of an op that needs no vector maths, for float, double, int64_t or uint64_t. Null if there is none.
template <class T>
ElementLoop FindPlainLoop(std::string_view op);

// The loop of `and`, `or` or `not`.
ElementLoop LogicalLoop(std::string_view op);

// The loop of `select`, for elements of `size` bytes.
ElementLoop SelectLoop(int64_t size);

}  // namespace tandem

#endif  // OPS_ELEMENTWISE_LOOPS_H_
