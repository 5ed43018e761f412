#ifndef TESTING_REPRODUCE_SHRINK_H_
#define TESTING_REPRODUCE_SHRINK_H_

#include <functional>
#include <optional>

#include "testing/harness/session.h"

namespace tandem::reproduce {

struct Shrunk {
  harness::Case smallest;
  // Whether time ran out before the edits did.
  bool is_cut_short = false;
};

// Makes the passes, steps, program, shapes and mesh smaller, for as long as `fails` holds. An Error from it means no.
// Gives nothing if it does not hold to begin with. No call of `fails` starts after `seconds`.
std::optional<Shrunk> Shrink(const harness::Case& original, const std::function<bool(const harness::Case&)>& fails,
                             double seconds);

}  // namespace tandem::reproduce

#endif  // TESTING_REPRODUCE_SHRINK_H_
