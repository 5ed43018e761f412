// Holds every registered op to the suite, so that a new one cannot go untested.
#include <gtest/gtest.h>

#include <set>
#include <string>

#include "tandem/op_definition.h"
#include "testing/conformance/ops/op_case.h"

namespace tandem {
namespace {

// The ops that plugins define, apart from the gradient marker, which never runs, and `assert`, which has no result to
// compare.
std::set<std::string> RegisteredOps() {
  std::set<std::string> names;
  for (const EntryInfo& entry : ListEntries()) {
    if (entry.interface == TDM_INTERFACE_OP) names.insert(entry.name);
  }
  for (const char* name : {"input", "output", "read", "assign", "constant", "gradient", "assert"}) names.erase(name);
  return names;
}

bool Has(const char* interface, const std::string& name) { return FindEntry<void>(interface, name) != nullptr; }

TEST(CoverageTest, EveryOpIsInACase) {
  std::set<std::string> untested = RegisteredOps();
  ASSERT_TRUE(untested.contains("add"));
  for (const OpCase& op_case : AllOpCases()) {
    const BuiltCase built = BuildCase(op_case, op_case.dtypes[0]);
    for (const Op op : built.module.main().ops()) untested.erase(std::string(op.name()));
  }
  EXPECT_EQ(untested, std::set<std::string>());
}

// Text may give an op only the attributes that its type rule reads. A module with any other is printed as version 1.
TEST(CoverageTest, EveryAttributeIsKnownToItsTypeRule) {
  for (const OpCase& op_case : AllOpCases()) {
    if (op_case.large) continue;
    EXPECT_EQ(BuildCase(op_case, op_case.dtypes[0]).module.ToText().substr(0, 8), "tandem 2") << op_case.name;
  }
}

TEST(CoverageTest, EveryOpCanRunAndBeSplit) {
  for (const std::string& name : RegisteredOps()) {
    const bool is_composite = Has(TDM_INTERFACE_DECOMPOSITION, name);
    EXPECT_TRUE(is_composite || Has(TDM_INTERFACE_KERNEL, "cpu:" + name)) << name;
    EXPECT_TRUE(is_composite || Has(TDM_INTERFACE_SHARDING_RULE, name)) << name;
  }
}

}  // namespace
}  // namespace tandem
