// Checks passes on many generated programs, with one set of workers. docs/faults.md describes the programs.
#ifndef TESTING_FUZZ_FUZZ_H_
#define TESTING_FUZZ_FUZZ_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "testing/harness/harness.h"

namespace tandem::fuzz {

// It stops at whichever comes first. 0 is no limit.
struct Budget {
  int64_t cases = 0;
  double seconds = 0;
};

struct Outcome {
  // That of the first case that failed, if any did. Otherwise it is `same`, or `untested` if a pass never fired or
  // was dropped.
  harness::CheckResult result;
  int64_t cases = 0;
  // The cases that cannot run even without the passes, and why the first of them cannot.
  int64_t skipped = 0;
  std::string first_skip;
  // For each pass under test, the cases in which it changed something.
  std::vector<std::pair<std::string, int64_t>> fired;
  // Up to the fault, if there was one.
  double seconds = 0;
};

// The options' model, if they name one, is mutated in place of generating programs. The same options and seed give the
// same cases. Without a mesh, each case has one of its own, over `ranks` ranks or else 2.
Outcome Fuzz(const harness::CheckOptions& options, const Budget& budget, const harness::Caller& caller);

}  // namespace tandem::fuzz

#endif  // TESTING_FUZZ_FUZZ_H_
