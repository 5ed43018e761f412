// Compiles programs, caches their plans, and runs them on one rank.
#ifndef CORE_EXECUTOR_EXECUTOR_H_
#define CORE_EXECUTOR_EXECUTOR_H_

#include <functional>
#include <list>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "core/executor/runner.h"
#include "core/executor/segments.h"

namespace tandem::core {

class Executor {
 public:
  // tandem/executor.h describes the options.
  explicit Executor(const Attrs& options);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  // `fetches` is a list of names, or none for the outputs.
  Attrs Run(const Module& module, int which, Scope& scope, const Attrs& feeds, const Attr& fetches);

  Scope& scope() { return scope_; }
  Attrs Statistics() const;
  std::vector<Attrs> TakeProfile() { return machine_.profiler.Take(); }

 private:
  struct Counts {
    int64_t kernels = 0;
    int64_t collectives = 0;
    int64_t uploads = 0;
    int64_t downloads = 0;
    int64_t waits = 0;
    int64_t streams = 0;
    int64_t temporary_bytes = 0;
    int64_t replayed_kernels = 0;
  };

  struct Prepared;
  // Most recently used first.
  using Cache = std::list<std::pair<std::string, std::shared_ptr<Prepared>>>;

  // A program fitted to feeds and fetches: one plan or, if it has dynamic ops, segments that are planned as they come.
  struct Prepared {
    std::unique_ptr<Runner> runner;
    Counts counts;
    std::vector<Segment> segments;
    // One for each segment. In a shared cache, the segments of a long program would evict each other on every step.
    std::vector<Cache> segment_plans = {};
  };

  std::shared_ptr<Prepared> Cached(Cache& cache, const std::string& key, const std::function<Prepared()>& prepare);
  Prepared Prepare(const Module& module, int which, const Attrs& feeds, const Attr& fetches);
  Prepared PlanProgram(ModulePtr module, const Program& program);
  void Compile(Module& module, const Attrs& feed_shapes);
  void CheckFeeds(const Program& program, const Attrs& feeds, bool require_all);
  void Connect();

  Attrs RunPlan(Prepared& prepared, Scope& scope, const Attrs& feeds);
  Attrs RunSegments(Prepared& whole, Scope& scope, Attrs feeds);
  std::vector<Type> Resolve(const Op& op, Scope& scope, const Attrs& feeds);

  Attrs options_;
  Machine machine_;
  Scope scope_;
  size_t max_cached_plans_;
  Cache cache_;
  std::set<std::string> ignored_feeds_;
  int64_t plans_built_ = 0;
  Counts last_run_;
};

}  // namespace tandem::core

#endif  // CORE_EXECUTOR_EXECUTOR_H_
