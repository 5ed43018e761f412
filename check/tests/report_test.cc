#include "check/report/report.h"

#include <gmock/gmock.h>

#include <cmath>

namespace tandem::harness::report {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

Attrs Span(const std::string& category, const std::string& name, int64_t start, int64_t end) {
  return {{"category", category}, {"name", name}, {"track", name}, {"detail", name}, {"start", start}, {"end", end}};
}

TEST(ReportTest, NamesStayTextWhereverTheyAre) {
  const std::string name = "'\"></script><img src=x>&";
  Request options;
  options.model = options.against = options.mesh = options.device = name;
  options.passes = options.base_passes = {name};
  CheckResult result{Verdict::kDifferent, name, 1, false,
                     Blame{name, name, name, 0, 0, name, name, Shape{1}, 1, 2, name, name}};
  result.rule = result.ir_after = name;
  result.ir_before = name + name;
  result.notes = result.unmet = {name};
  result.reproduction = {name, 9, name, 2, 1};
  result.by_step = result.by_op = {{name, name, 0, 0, 2, 1, name}};
  result.off = result.on = {.ops = 1};
  result.on.op_counts[name] = 1;
  result.timeline_on = {{Span("step", name, 0, 10), Span(name, name, 1, 5)}};
  EXPECT_THAT(HtmlReport(options, result),
              AllOf(HasSubstr("&#39;&quot;&gt;&lt;/script&gt;&lt;img src=x&gt;&amp;"), Not(HasSubstr("script>")),
                    Not(HasSubstr("<img")), Not(HasSubstr("'&quot;")), HasSubstr("<pre>tandem replay &#39;"),
                    HasSubstr("shrunk from 9 ops to 2")));
}

TEST(ReportTest, TheOneFaultAmongManyTensorsIsDrawn) {
  CheckResult result;
  result.by_op.assign(20'000, {"sound", "add", 0, 0, 1e-7, 1e-5});
  EXPECT_THAT(HtmlReport({}, result), Not(HasSubstr("<circle class='over'")));
  for (const double error : {2e-5, double{NAN}, double{INFINITY}}) {
    result.by_op[12'345] = {"faulty", "matmul", 1, 2, error, 1e-5};
    const std::string page = HtmlReport({}, result);
    EXPECT_THAT(page, AllOf(HasSubstr("<circle class='over'"), HasSubstr("faulty = matmul, rank 1, step 2"),
                            HasSubstr("over its bound: faulty"), Not(HasSubstr("nan'")), Not(HasSubstr("inf'"))));
    EXPECT_LT(page.size(), 200'000U);
  }
}

TEST(ReportTest, AChangeInTimeGetsNoPercentage) {
  CheckResult result;
  result.off = {.ops = 1, .step_seconds = 0.001};
  result.on = {.ops = 1, .step_seconds = 0.00578};
  EXPECT_THAT(HtmlReport({}, result), AllOf(HasSubstr("5.78 ms"), Not(HasSubstr("478%"))));
}

TEST(ReportTest, TimelinesShowEachRanksLastStep) {
  CheckResult result;
  result.timeline_off = {{Span("kernel", "early", 1, 2), Span("step", "", 0, 10), Span("kernel", "late", 2000, 5000),
                          Span("step", "", 1000, 6000)},
                         {Span("communication", "sum", 70, 80), Span("step", "", 60, 90)}};
  EXPECT_THAT(HtmlReport({}, result), AllOf(HasSubstr("late: 3 µs"), Not(HasSubstr("early")), HasSubstr(">rank 1<"),
                                            HasSubstr("<rect class='communication'")));
}

TEST(ReportTest, TheDiffFoldsWhatIsFarFromAChange) {
  CheckResult result;
  for (int line = 0; line < 20; ++line) result.ir_before += Str("line ", line, "\n");
  result.ir_after = result.ir_before + "new\n";
  result.ir_before += "old\n";
  result.off = {.ops = 4, .peak_bytes = 2048};
  result.on = {.ops = 3, .peak_bytes = 1024};
  EXPECT_THAT(HtmlReport({}, result),
              AllOf(HasSubstr("14 unchanged lines"), HasSubstr("<del>- old</del>"), HasSubstr("<ins>+ new</ins>"),
                    HasSubstr("<td>2 KiB</td><td>1 KiB</td><td>-50.0%</td>")));
}

}  // namespace
}  // namespace tandem::harness::report
