// Prints the measured columns of the table in docs/faults.md, and checks that each smallest case replays.
#include <algorithm>
#include <cstdio>
#include <vector>

#include "testing/faults/row_test.h"

namespace tandem::faults {
namespace {

TEST_F(RowTest, Measure) {
  std::vector<int> numerical_sizes;
  for (const Row& row : kRows) {
    const Attrs fixed = Check(row, false, "--seed 1 --shrink 0 --rtol 1e-5 --atol 1e-8");
    const Attrs measured = Check(row, false, "--seed 1 --shrink 120");
    ASSERT_TRUE(measured.has("reproduction")) << output_;
    const auto reproduction = measured.get<Attrs>("reproduction");
    const int size = reproduction.get<int>("smallest_ops", reproduction.get<int>("ops"));
    const auto verdict = measured.get<std::string>("verdict");
    if (verdict == "different") numerical_sizes.push_back(size);
    const auto folder = reproduction.get<std::string>("smallest", reproduction.get<std::string>("folder"));
    EXPECT_THAT(Shell("tandem replay " + folder), cli::Exits(1, verdict + ": ")) << row.number;
    std::puts(Str("| ", row.number, " | `", row.pass, "` | ", verdict, " | `",
                  measured.get<Attrs>("blame").get<std::string>("op", ""), "` | ",
                  fixed.get<std::string>("verdict", "error"), " | ", reproduction.get<int>("ops"), " to ", size, " |")
                  .c_str());
    std::fflush(stdout);
  }
  std::ranges::sort(numerical_sizes);
  const int median = numerical_sizes[numerical_sizes.size() / 2];
  std::puts(Str("Numerical faults shrink to ", median, " ops in the median.").c_str());
  EXPECT_LE(median, 10);
}

}  // namespace
}  // namespace tandem::faults
