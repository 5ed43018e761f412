#include <gtest/gtest-spi.h>

#include <cstdlib>
#include <iterator>
#include <set>
#include <sstream>

#include "tandem/plugin.h"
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

// Otherwise tandem_pass_test would test less under -O than the command line runs.
TEST(RecommendedPasses, AreTheOnesThatBazelKnows) {
  std::set<std::string> declared;
  for (const EntryInfo& entry : ListEntries()) {
    if (entry.interface != TDM_INTERFACE_PASS) continue;
    const char* const* devices = GetEntry<TdmPass>(TDM_INTERFACE_PASS, entry.name).recommended_for;
    if (devices != nullptr && *devices != nullptr) declared.insert(entry.name);
  }
  std::istringstream listed(std::getenv("RECOMMENDED_PASSES"));
  EXPECT_EQ(declared, std::set(std::istream_iterator<std::string>(listed), {})) << "Mend plugins/passes/names.bzl.";
}

}  // namespace
}  // namespace tandem::harness
