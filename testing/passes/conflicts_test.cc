#include <gtest/gtest-spi.h>

#include "testing/harness/fixture.h"

namespace tandem::harness {
namespace {

class Conflicts : public PassTest {
 protected:
  CheckResult With(const std::vector<std::string>& passes) {
    CheckOptions options;
    options.model = "mlp";
    options.ranks = 2;
    options.passes = passes;
    return CheckPassConflicts(options);
  }
};

TEST_F(Conflicts, FusionAfterCommunicationRunsAsListed) {
  EXPECT_EQ(With({"fuse_all_reduce", "fuse_elementwise"}).changed_passes.size(), 2);
}

TEST_F(Conflicts, TheReverseFailsAtItsFirstPosition) {
  EXPECT_NONFATAL_FAILURE(With({"fuse_elementwise", "fuse_all_reduce"}),
                          "at position 0, 'fuse_all_reduce' runs in place of 'fuse_elementwise'");
}

TEST_F(Conflicts, ADroppedPassFailsWithThoseLeft) {
  EXPECT_NONFATAL_FAILURE(With({"fold_constants:max_elements=0", "fuse_all_reduce"}), "leaves only [fuse_all_reduce]");
}

}  // namespace
}  // namespace tandem::harness
