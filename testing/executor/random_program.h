// Random programs that are hard to plan. The fuzzer's generator cannot serve here: these place ops on streams, use
// test-only ops, and keep to arithmetic that rounds in one way, so that results can be compared bit for bit.
#ifndef TESTING_EXECUTOR_RANDOM_PROGRAM_H_
#define TESTING_EXECUTOR_RANDOM_PROGRAM_H_

#include <cstdint>
#include <string>
#include <vector>

#include "tandem/ir.h"

namespace tandem::test {

struct RandomProgram {
  struct Step {
    Attrs feeds;
    // The names of values.
    std::vector<std::string> fetches;
  };

  // Ops on f32 matrices, on several streams of both devices: views, candidates for work in place, collectives,
  // data-dependent shapes, and variables that are updated, swapped, shared or left alone. The startup program is empty.
  Module module;
  Attrs initial_variables;
  std::vector<Step> steps;
};

RandomProgram GenerateProgram(uint64_t seed);

}  // namespace tandem::test

#endif  // TESTING_EXECUTOR_RANDOM_PROGRAM_H_
