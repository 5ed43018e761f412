#include "testing/faults/row_test.h"

namespace tandem::faults {
namespace {

using ::testing::HasSubstr;

class TableTest : public RowTest, public ::testing::WithParamInterface<Row> {};

TEST_P(TableTest, TheFaultIsCaughtAndItsTwinPasses) {
  const Row& row = GetParam();
  const Attrs fault = Check(row, false, "--seed 1 --shrink 0 --no-unsharded");
  ASSERT_EQ(fault.get<std::string>("verdict", ""), row.verdict) << output_;
  const auto blame = fault.get<Attrs>("blame");
  EXPECT_EQ(blame.get<std::string>("pass", ""), Str("faults.", row.pass)) << output_;
  EXPECT_EQ(blame.get<std::string>("op", ""), row.op) << output_;
  // Only the check before running says this, so nothing has waited.
  if (row.verdict == std::string("failed")) {
    EXPECT_THAT(output_, HasSubstr(Str("after the pass 'faults.", row.pass)));
  }

  EXPECT_EQ(Check(row, true, "--seed 1 --no-unsharded").get<std::string>("verdict", ""), "same") << output_;
}

INSTANTIATE_TEST_SUITE_P(Row, TableTest, ::testing::ValuesIn(kRows),
                         [](const auto& info) { return Str(info.param.number, "_", info.param.pass); });

}  // namespace
}  // namespace tandem::faults
