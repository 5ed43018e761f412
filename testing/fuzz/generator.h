// Seeded programs for the fuzzer. A seed gives the same program on every machine.
#ifndef TESTING_FUZZ_GENERATOR_H_
#define TESTING_FUZZ_GENERATOR_H_

#include <cstdint>
#include <random>
#include <vector>

#include "tandem/sharding.h"

namespace tandem::fuzz {

// A global module, and its feeds by step.
struct Sample {
  Module module;
  std::vector<Attrs> feeds;
};

// With `non_finite`, some programs that do not train are fed NaN and infinities.
Sample Generate(std::mt19937_64& random, const Mesh& mesh, int64_t steps, bool non_finite);

// The model with fewer rows, more ops, other shardings and more outputs.
Sample Mutate(std::mt19937_64& random, const Sample& model);

}  // namespace tandem::fuzz

#endif  // TESTING_FUZZ_GENERATOR_H_
