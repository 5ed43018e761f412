// Turns the executors' events into the files that docs/command-line.md describes, a step at a time.
#ifndef CHECK_REPORT_PROFILE_H_
#define CHECK_REPORT_PROFILE_H_

#include <array>
#include <map>
#include <string>
#include <vector>

#include "check/messages/job.h"

namespace tandem::harness {

class Profile {
 public:
  // Either path may be empty.
  Profile(std::string folder, std::string statistics_file, int ranks);
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile();

  void AddStep(const std::vector<std::vector<Attrs>>& events_by_rank);
  // Puts the files in place. Until then, earlier ones stay as they are.
  void Finish(const std::vector<Outcome>& ranks);

 private:
  static constexpr size_t kItemCount = 6;
  struct Total {
    int64_t nanoseconds = 0;
    int64_t count = 0;

    void Add(const Attrs& event);
  };

  std::string partial_trace() const { return folder_ + "/trace.json.partial"; }
  // The trace has Chrome's format, with a process for each rank and a thread for each stream.
  void AppendToTrace(const std::vector<std::vector<Attrs>>& events_by_rank);
  void AddNormalised(const std::vector<Attrs>& events);
  std::string StatisticsJson() const;
  std::string OpTable(const std::vector<Outcome>& ranks) const;

  const std::string folder_;
  const std::string statistics_file_;
  // The start of the trace's first event, once there is one.
  int64_t origin_ = INT64_MAX;
  // By rank, the number of each track.
  std::vector<std::map<std::string, size_t>> tracks_;
  std::map<std::string, Total> by_op_;
  // By kind of work, summed over the ranks. In the normalised times, an instant counts for one kind only.
  std::array<Total, kItemCount> totals_;
  std::array<int64_t, kItemCount> normalised_ = {};
};

}  // namespace tandem::harness

#endif  // CHECK_REPORT_PROFILE_H_
