// Turns the executors' events into the files that docs/command-line.md describes.
#ifndef TESTING_HARNESS_PROFILE_H_
#define TESTING_HARNESS_PROFILE_H_

#include <string>
#include <vector>

#include "tandem/attr.h"

namespace tandem::harness {

struct RankProfile {
  // From Executor::TakeProfile.
  std::vector<Attrs> events;
  int64_t peak_tensor_bytes = 0;
  int64_t peak_rss_bytes = 0;
};

// Chrome's trace format, with a process for each rank and a thread for each stream.
std::string TraceJson(const std::vector<RankProfile>& ranks);

// Time by kind of work, summed over the ranks. In the normalised column an instant counts for one kind only.
std::string StatisticsJson(const std::vector<RankProfile>& ranks);

// For people: the ops by time, and each rank's peak memory.
std::string OpTable(const std::vector<RankProfile>& ranks);

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_PROFILE_H_
