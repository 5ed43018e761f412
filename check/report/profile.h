// Turns the executors' events into the files that docs/command-line.md describes.
#ifndef CHECK_REPORT_PROFILE_H_
#define CHECK_REPORT_PROFILE_H_

#include <string>
#include <vector>

#include "check/messages/job.h"

namespace tandem::harness {

// Gives Chrome's trace format, with a process for each rank and a thread for each stream.
std::string TraceJson(const std::vector<Outcome>& ranks);

// Gives the time by kind of work, summed over the ranks. In the normalised column an instant counts for one kind only.
std::string StatisticsJson(const std::vector<Outcome>& ranks);

// Gives a table for people, with the ops by time and each rank's peak memory.
std::string OpTable(const std::vector<Outcome>& ranks);

}  // namespace tandem::harness

#endif  // CHECK_REPORT_PROFILE_H_
