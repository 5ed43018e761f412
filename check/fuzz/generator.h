// Programs for the fuzzer. The same throws give the same program on every machine.
#ifndef CHECK_FUZZ_GENERATOR_H_
#define CHECK_FUZZ_GENERATOR_H_

#include <cstdint>
#include <vector>

#include "check/fuzz/dice.h"
#include "tandem/sharding.h"

namespace tandem::harness::fuzz {

// A global module, and its feeds by step.
struct Sample {
  Module module;
  std::vector<Attrs> feeds;
};

// With `non_finite`, some programs that do not train are fed NaN and infinities.
Sample Generate(Dice& dice, const Mesh& mesh, int64_t steps, bool non_finite);

// The model with fewer rows, more ops, other shardings and more outputs.
Sample Mutate(Dice& dice, const Sample& model);

}  // namespace tandem::harness::fuzz

#endif  // CHECK_FUZZ_GENERATOR_H_
