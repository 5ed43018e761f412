#ifndef CHECK_REPRODUCE_SHRINK_H_
#define CHECK_REPRODUCE_SHRINK_H_

#include <functional>
#include <optional>

#include "check/model/case.h"

namespace tandem::harness::reproduce {

struct Shrunk {
  Case smallest;
  // Whether time ran out before the edits did.
  bool is_cut_short = false;
};

// Makes the passes, steps, program, shapes and mesh smaller, for as long as `fails` holds. An Error from it means no.
// Gives nothing if it does not hold to begin with. No call of `fails` starts after `seconds`.
std::optional<Shrunk> Shrink(const Case& original, const std::function<bool(const Case&)>& fails, double seconds);

}  // namespace tandem::harness::reproduce

#endif  // CHECK_REPRODUCE_SHRINK_H_
