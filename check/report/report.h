// A check's result as a web page.
#ifndef CHECK_REPORT_REPORT_H_
#define CHECK_REPORT_REPORT_H_

#include <string>

#include "tandem/check.h"

namespace tandem::harness::report {

// Gives one page, which has no script and loads nothing.
std::string HtmlReport(const Request& options, const CheckResult& result);

}  // namespace tandem::harness::report

#endif  // CHECK_REPORT_REPORT_H_
