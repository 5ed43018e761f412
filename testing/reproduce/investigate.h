// A check as users get it: the verdict and, after a fault, a folder that replays it.
#ifndef TESTING_REPRODUCE_INVESTIGATE_H_
#define TESTING_REPRODUCE_INVESTIGATE_H_

#include "testing/harness/harness.h"
#include "testing/harness/session.h"

namespace tandem::reproduce {

// As harness::Check, but it also heeds `static_only` and `shrink_seconds`. A verdict that is expected gets no folder.
// `own` is the workers' own model, if they have one.
harness::CheckResult Investigate(const harness::CheckOptions& options, const harness::Caller& caller,
                                 const harness::Model& own = {});

// The options' model and feeds, in memory, with the mesh, the shardings, training and -O worked in.
harness::Case CaseOf(const harness::CheckOptions& options, const harness::Model& own = {});

// Writes the case and the smallest one that fails likewise, and notes them in `result.reproduction`. If they cannot be
// written, that is a note.
void Reproduce(const harness::Case& subject, harness::Session& session, harness::CheckResult& result);

}  // namespace tandem::reproduce

#endif  // TESTING_REPRODUCE_INVESTIGATE_H_
