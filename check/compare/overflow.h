// Tells an overflow that comes with float16 from one that the tested side has brought about itself.
#ifndef CHECK_COMPARE_OVERFLOW_H_
#define CHECK_COMPARE_OVERFLOW_H_

#include "check/compare/comparison.h"

namespace tandem::harness::compare {

// All ranks must call these. Each program has its regions inlined.

// Whether some value of 16 bits in the tested side's program, computed in float64, comes near the end of float16's
// range.
bool WouldOverflow(Comparison& comparison, Program tested, const Tensors& inputs);

// Whether a float16 value of the tested side is infinite, although float16 has room for every value of the reference
// side.
bool OverflowsNeedlessly(Comparison& comparison, Program reference, const Tensors& reference_inputs, Program tested,
                         const Tensors& tested_inputs);

}  // namespace tandem::harness::compare

#endif  // CHECK_COMPARE_OVERFLOW_H_
