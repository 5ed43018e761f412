// What a step costs, and limits on that.
#ifndef CHECK_REPORT_COST_H_
#define CHECK_REPORT_COST_H_

#include <optional>
#include <string>

#include "tandem/check.h"
#include "tandem/ir.h"

namespace tandem::harness {

// Gives one rank's cost, apart from the time. `temporary_bytes` are those of the main program's plan.
Cost CostOf(const Module& compiled, int64_t temporary_bytes);

// Raises each count of `total` to the rank's.
void TakeLargest(const Cost& rank, Cost& total);

// "COUNT RELATION LIMIT", as in "all_reduce<=4", "collectives<off" and "peak_bytes<=0.5*off". A count is one of Cost's
// or an op's name, and `off` is the same count without the passes.
class CostAssertion {
 public:
  // Throws if the text is not of that form.
  explicit CostAssertion(const std::string& text);

  // Gives a sentence with the figures, if the assertion does not hold.
  std::optional<std::string> Violation(const Cost& off, const Cost& on) const;

 private:
  int64_t Count(const Cost& cost) const;

  std::string text_;
  std::string count_;
  std::string relation_;
  double number_ = 1;
  bool is_relative_ = false;
};

}  // namespace tandem::harness

#endif  // CHECK_REPORT_COST_H_
