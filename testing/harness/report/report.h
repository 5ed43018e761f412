// A check's result as a web page.
#ifndef TESTING_HARNESS_REPORT_REPORT_H_
#define TESTING_HARNESS_REPORT_REPORT_H_

#include <string>

#include "testing/harness/results.h"

namespace tandem::harness::report {

// One page, which has no script and loads nothing.
std::string HtmlReport(const CheckOptions& options, const CheckResult& result);

}  // namespace tandem::harness::report

#endif  // TESTING_HARNESS_REPORT_REPORT_H_
