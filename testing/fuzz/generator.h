// Programs for the fuzzer. The same throws give the same program on every machine.
#ifndef TESTING_FUZZ_GENERATOR_H_
#define TESTING_FUZZ_GENERATOR_H_

#include <cstdint>
#include <vector>

#include "tandem/sharding.h"
#include "testing/fuzz/dice.h"

namespace tandem::fuzz {

// A global module, and its feeds by step.
struct Sample {
  Module module;
  std::vector<Attrs> feeds;
};

// With `non_finite`, some programs that do not train are fed NaN and infinities.
Sample Generate(Dice& dice, const Mesh& mesh, int64_t steps, bool non_finite);

// The model with fewer rows, more ops, other shardings and more outputs.
Sample Mutate(Dice& dice, const Sample& model);

}  // namespace tandem::fuzz

#endif  // TESTING_FUZZ_GENERATOR_H_
