// Watches the selects, clamps and comparisons that only one side has. One that never goes both ways has not been
// tested, and the verdict says so.
#ifndef CHECK_COMPARE_BRANCHES_H_
#define CHECK_COMPARE_BRANCHES_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "check/compare/comparison.h"

namespace tandem::harness::compare {

// All ranks make the same calls.
class BranchCoverage {
 public:
  explicit BranchCoverage(Comparison& comparison);

  // Runs the current step of each side that has a branch which has not yet gone both ways.
  void Observe(const Tensors& reference_inputs, const Tensors& tested_inputs);
  // Gives a sentence for each that never has.
  std::vector<std::string> OneSided();

 private:
  struct Watched {
    const Side& side;
    // It is only watched while the side's feeds have the shapes of this compilation.
    Module compiled;
    // By the key of a bool that the program gives, the description of its branch.
    std::map<std::string, std::string> branches = {};
    std::optional<ProgramVariants> program = {};
  };

  void Watch(Watched& watched, const Module& inlined, const Keys& others, const char* change);
  Keys Pending(const Watched& watched) const;

  Peers& peers_;
  const bool is_one_model_;
  Watched reference_;
  Watched tested_;
  // The descriptions of the branches that have gone one way on some rank, and of those that have gone the other.
  Keys went_[2];
};

}  // namespace tandem::harness::compare

#endif  // CHECK_COMPARE_BRANCHES_H_
