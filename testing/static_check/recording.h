// Matching the ranks' communication, for those who compile each rank themselves. docs/faults.md has the rules.
#ifndef TESTING_STATIC_CHECK_RECORDING_H_
#define TESTING_STATIC_CHECK_RECORDING_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tandem/compile.h"

namespace tandem::static_check {

// Notes one rank's communication as it is round each pass.
class Recorder {
 public:
  // `is_global`: the module has yet to be partitioned. It must be the same on all ranks.
  explicit Recorder(bool is_global);
  ~Recorder();

  // Adds to the observers of `options`, which must not outlive this object.
  void Observe(CompileOptions& options);
  // Gives the recording.
  std::string Finish(const Module& compiled);

 private:
  struct State;
  void TakeSnapshot(const PassReport* after, const Module& module);

  std::unique_ptr<State> state_;
};

struct Fault {
  std::string message;
  // The one of CompileOptions::passes that brought it in, without its options. Empty and -1 stand for unknown.
  std::string pass;
  std::string op;
  std::string tensor;
  int rank = -1;
};

struct Findings {
  std::optional<Fault> fault;
  // Whether the recordings show which pass, base passes included, brought the fault in. They cannot if it ran before
  // partitioning.
  bool pass_is_known = false;
  // The communication ops of all ranks.
  int64_t calls = 0;
  // If not empty, why the match stopped early.
  std::string undecided = {};
};

// All ranks' recordings. What is equal on several is kept once.
class Recordings {
 public:
  explicit Recordings(int world_size);
  ~Recordings();

  void Add(int rank, std::string_view recording);
  bool Has(int rank) const;
  // Once every rank's is there.
  Findings Match() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace tandem::static_check

#endif  // TESTING_STATIC_CHECK_RECORDING_H_
