#include "check/compare/overflow.h"

#include <algorithm>
#include <cmath>

namespace tandem::harness::compare {
namespace {

constexpr double kNearTheEndOfFloat16 = 65504.0 / 2;

// Whether, on any rank, a value of a wanted type has an element of at least this size. The values are fetched a part at
// a time, so as to bound the memory.
bool AnyValueReaches(double size, bool (*is_wanted)(DType), Peers& peers, Role role, Program program,
                     const Tensors& inputs, Variation::Form form) {
  constexpr int64_t kPartBytes = 64 << 20;
  const std::vector<Op> ops = program.ops();
  for (auto next = ops.rbegin(); peers.Any(next != ops.rend());) {
    KeyedValues part;
    for (int64_t bytes = 0; next != ops.rend() && bytes < kPartBytes; ++next) {
      for (const Value value : HasKnownShapes(*next) ? next->results() : Values()) {
        if (is_wanted(value.dtype())) bytes += (part[value.name()] = value).type().bytes();
      }
    }
    bool reaches = false;
    for (const auto& [name, shard] : ProgramVariants(peers, role, program, {.taps = part}).Run(inputs, {form})) {
      const auto [least, most] = RangeOf(shard.tensor);
      reaches |= std::max(-least, most) >= size;
    }
    if (peers.Any(reaches)) return true;
  }
  return false;
}

}  // namespace

bool WouldOverflow(Comparison& comparison, Program tested, const Tensors& inputs) {
  const auto is_narrow = [](DType dtype) { return IsNarrow(dtype); };
  return AnyValueReaches(kNearTheEndOfFloat16, is_narrow, comparison.peers, comparison.tested.role(), tested, inputs,
                         Variation::kWide);
}

bool OverflowsNeedlessly(Comparison& comparison, Program reference, const Tensors& reference_inputs, Program tested,
                         const Tensors& tested_inputs) {
  const auto is_float16 = [](DType dtype) { return dtype == DType::kF16; };
  const auto is_float = [](DType dtype) { return IsFloat(dtype); };
  return AnyValueReaches(INFINITY, is_float16, comparison.peers, comparison.tested.role(), tested, tested_inputs,
                         Variation::kPlain) &&
         !AnyValueReaches(kNearTheEndOfFloat16, is_float, comparison.peers, comparison.reference.role(), reference,
                          reference_inputs, Variation::kPlain);
}

}  // namespace tandem::harness::compare
