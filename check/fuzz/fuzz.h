// Checks passes on many generated programs, with one set of workers. docs/faults.md describes the programs.
#ifndef CHECK_FUZZ_FUZZ_H_
#define CHECK_FUZZ_FUZZ_H_

#include <optional>

#include "check/launch/context.h"
#include "check/model/case.h"

namespace tandem::harness::fuzz {

struct FuzzOutcome {
  // This is the result of the first case that failed, if any did. Otherwise it is `same`, or `untested` if a pass never
  // fired or was dropped.
  CheckResult result;
  std::optional<Case> failing = std::nullopt;
};

// The request's model, if it has one, is mutated in place of generating programs. The same request and seed give the
// same cases. Without a mesh, each case has one of its own, over `ranks` ranks or else 2 to 4.
FuzzOutcome FuzzPasses(const Request& request, const Cluster* cluster, const CaseChecker& check);

}  // namespace tandem::harness::fuzz

#endif  // CHECK_FUZZ_FUZZ_H_
