// Finds the values at which a program's inputs and counters change what it does.
#ifndef CHECK_SITUATIONS_THRESHOLDS_H_
#define CHECK_SITUATIONS_THRESHOLDS_H_

#include <set>
#include <string>
#include <vector>

#include "check/messages/job.h"
#include "tandem/ir.h"

namespace tandem::harness::situations {

// `counters` are the names of the variables that count steps. The program must have no fused regions.
std::vector<Threshold> FindThresholds(Program program, const std::set<std::string>& counters);

}  // namespace tandem::harness::situations

#endif  // CHECK_SITUATIONS_THRESHOLDS_H_
