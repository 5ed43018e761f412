// The report's pictures, as inline SVG. Their size does not grow with the number of points or events.
#ifndef CHECK_REPORT_PLOTS_H_
#define CHECK_REPORT_PLOTS_H_

#include <string>
#include <vector>

#include "tandem/check.h"

namespace tandem::harness::report {

// The same as ErrorPoint::share, but infinite for a NaN, so that it sorts as the worst.
double Severity(const ErrorPoint& point);

// Each point's error and bound on a logarithmic scale, left to right. Where there are too many, neighbours are shown by
// their worst. `points` is not empty.
std::string ErrorPlot(const std::vector<ErrorPoint>& points, bool by_step);

// Each rank's last step without the passes and with them, all on one scale. The arguments are CheckResult's.
std::string Timelines(const std::vector<std::vector<Attrs>>& off, const std::vector<std::vector<Attrs>>& on);

}  // namespace tandem::harness::report

#endif  // CHECK_REPORT_PLOTS_H_
