// Runs a global module with its ranks as threads of this process, which is the quick way to try many programs.
#ifndef TESTING_CONFORMANCE_SHARDING_THREAD_RANKS_H_
#define TESTING_CONFORMANCE_SHARDING_THREAD_RANKS_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tandem/compile.h"
#include "tandem/executor.h"

namespace tandem {

// Every call throws the error of the rank that failed first. Load again after a failure.
class ThreadRanks {
 public:
  // Of `options`, the ranks' own fields are filled in.
  explicit ThreadRanks(int count, ExecutorOptions options = {.timeout = 60});
  ThreadRanks(const ThreadRanks&) = delete;
  ThreadRanks& operator=(const ThreadRanks&) = delete;
  ~ThreadRanks();

  // Compiles the module for each rank, and runs its startup program on fresh variables.
  void Load(const Module& global, CompileOptions options = {});
  // With a module for each rank.
  void LoadEach(const std::vector<Module>& modules, CompileOptions options = {});
  const Module& module(int rank) const { return modules_.at(rank); }
  const Executor& executor(int rank) const { return executors_.at(rank).value(); }
  const Scope& scope(int rank) const { return scopes_.at(rank); }

  // Runs the main program, and gives its outputs whole. Throws if two ranks' copies of a part differ in any bit, or if
  // no rank has a part.
  Attrs Step(const Attrs& feeds = {}) { return StepEach(std::vector<Attrs>(executors_.size(), feeds)); }
  // With feeds for each rank, as a partial input needs.
  Attrs StepEach(const std::vector<Attrs>& feeds);
  // The same, but gives each rank's own outputs.
  std::vector<Attrs> StepApart(const std::vector<Attrs>& feeds);
  // Whole, and checked in the same way.
  Attrs Variables() const;

 private:
  void OnEveryRank(const std::function<void(int rank)>& body);

  ExecutorOptions options_;
  std::vector<std::optional<Executor>> executors_;
  std::vector<Module> modules_;
  std::vector<Scope> scopes_;
};

}  // namespace tandem

#endif  // TESTING_CONFORMANCE_SHARDING_THREAD_RANKS_H_
