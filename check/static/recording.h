// Matches the ranks' communication, for those who compile each rank themselves. docs/faults.md has the rules.
#ifndef CHECK_STATIC_RECORDING_H_
#define CHECK_STATIC_RECORDING_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "check/static/match.h"
#include "tandem/compile.h"

namespace tandem::harness::static_check {

// Notes one rank's communication before and after each pass.
class Recorder {
 public:
  // `is_global` says that the module has yet to be partitioned. It must be the same on all ranks.
  explicit Recorder(bool is_global) : is_per_rank_(!is_global) {}

  // Adds to the observers of `options`, which must not outlive this object.
  void Observe(CompileOptions& options);
  Recording Finish(const Module& compiled);

 private:
  void TakeSnapshot(const PassReport* after, const Module& module);

  bool is_per_rank_;
  // The startup and the main program each have their own.
  std::vector<Origins> origins_;
  std::set<int64_t> known_groups_;
  std::vector<ProgramCalls> last_programs_;
  Recording recording_;
};

struct MatchResult {
  // The blame names the tested pass that brought the fault in, if that is known.
  std::optional<Fault> fault;
  // Whether the recordings show which pass, base passes included, brought the fault in. They cannot if it ran before
  // partitioning.
  bool pass_is_known = false;
  // The number of communication ops on all ranks.
  int64_t calls = 0;
  // If this is not empty, it says why the match stopped early.
  std::string undecided = {};
};

// The recordings of all ranks. What is equal on several ranks is kept once.
class Recordings {
 public:
  explicit Recordings(int world_size) : moments_(world_size) {}

  void Add(int rank, const Recording& recording);
  // Every rank's recording must have been added.
  MatchResult Match() const;

 private:
  struct CallsAfterPass {
    // The pass that has just run, unless it is a required one.
    std::string pass;
    bool pass_is_tested = false;
    // The calls of the startup and the main program.
    std::vector<const Steps*> steps;
  };

  const CallsAfterPass& At(int rank, size_t moment) const;
  bool ChangedAt(int rank, size_t moment) const;
  std::optional<Mismatch> MatchAt(size_t moment, bool compare_origins) const;

  // By rank. The last moment is that of the program that would run.
  std::vector<std::vector<CallsAfterPass>> moments_;
  std::unordered_map<std::string, Call> calls_;
  std::map<int64_t, Group> groups_;
  std::set<Steps> steps_;
};

}  // namespace tandem::harness::static_check

#endif  // CHECK_STATIC_RECORDING_H_
