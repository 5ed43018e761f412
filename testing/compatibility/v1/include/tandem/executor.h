// Running programs on one rank. docs/executor.md has the rules for placement, plans and errors.
#ifndef TANDEM_EXECUTOR_H_
#define TANDEM_EXECUTOR_H_

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tandem/ir.h"

namespace tandem {

// The values of variables, by name. Copies share them.
class Scope {
 public:
  Scope() : raw_(Api().scope_create(), Api().scope_destroy) {}
  explicit Scope(std::shared_ptr<TdmScope> raw) : raw_(std::move(raw)) {}

  // Sorted.
  std::vector<std::string> names() const {
    TdmAttr list{};
    ThrowIfError(Api().scope_names(c(), &list));
    return Attr::Adopt(list).As<std::vector<std::string>>();
  }
  Tensor Get(const std::string& name) const {
    TdmAttr tensor{};
    ThrowIfError(Api().scope_get(c(), name.c_str(), &tensor));
    return Attr::Adopt(tensor).AsTensor();
  }
  void Set(const std::string& name, const Tensor& tensor) const {
    ThrowIfError(Api().scope_set(c(), name.c_str(), Attr(tensor).c()));
  }
  TdmScope* c() const { return raw_.get(); }

 private:
  std::shared_ptr<TdmScope> raw_;
};

// In C, a dictionary of these fields, any of which may be absent.
struct ExecutorOptions {
  // By default the host.
  std::string device = {};
  int device_index = 0;
  int threads = 1;
  // Seeds the device, such as the delays of `sim`. Random ops take their seed from the program.
  int64_t seed = 0;
  // Lets a GPU round the operands of float32 products to TF32, which is faster and errs by about 1e-3.
  bool tf32 = false;
  // Replays the kernels of a steady step from graphs, on a device that has them.
  bool graphs = true;

  int rank = 0;
  int world_size = 1;
  // By default the device's own. It is opened by the first program that communicates.
  std::string communicator = {};
  // An empty folder that only this job's ranks share.
  std::string rendezvous = {};
  // Seconds for any one wait for another rank; 0 for no limit.
  double timeout = 300;

  // Fails with FailedPrecondition at the first op that yields a NaN or an infinity.
  bool check_nan = false;
  // Waits for each op before issuing the next.
  bool sequential = false;
  int max_cached_plans = 16;

  // Records runs `profile_start` to `profile_stop` - 1 of main programs, counting from 0.
  int64_t profile_start = 0;
  int64_t profile_stop = 0;
  // Which events: planning, allocation and the host's ops; the ops and copies of another device.
  bool profile_host = true;
  bool profile_device = true;

  // Options that are not part of the stable interface, such as the seams for Tandem's own tests.
  Attrs experimental = {};
};

// Names a value to fetch: by an output's name, by a value's name, or by its handle.
struct Fetch {
  Fetch(std::string fetched) : name(std::move(fetched)) {}
  Fetch(const char* fetched) : name(fetched) {}
  Fetch(Value fetched) : name(fetched.name()), value(fetched) {}
  std::string name;
  Value value;
};

// Compiles what it is given as far as needed, and caches the plan by program, feed shapes and fetches.
// Feeds and results are tensors by name. An input that is split over ranks takes the whole feed or this rank's shard.
class Executor {
 public:
  explicit Executor(const ExecutorOptions& options = {}) {
    Attrs fields = options.experimental;
    for (const auto& [name, value] : Attrs{{"device", options.device},
                                           {"device_index", options.device_index},
                                           {"threads", options.threads},
                                           {"seed", options.seed},
                                           {"tf32", options.tf32},
                                           {"graphs", options.graphs},
                                           {"rank", options.rank},
                                           {"world_size", options.world_size},
                                           {"communicator", options.communicator},
                                           {"rendezvous", options.rendezvous},
                                           {"timeout", options.timeout},
                                           {"check_nan", options.check_nan},
                                           {"sequential", options.sequential},
                                           {"max_cached_plans", options.max_cached_plans},
                                           {"profile_start", options.profile_start},
                                           {"profile_stop", options.profile_stop},
                                           {"profile_host", options.profile_host},
                                           {"profile_device", options.profile_device}}) {
      fields.set(name, value);
    }
    TdmExecutor* raw = nullptr;
    ThrowIfError(Api().executor_create(Attr(fields).c(), &raw));
    raw_.reset(raw, Api().executor_destroy);
  }

  // Runs the program and returns its outputs. A null program does nothing.
  Attrs Run(Program program, const Attrs& feeds = {}) const { return Run(program, feeds, Attr(), nullptr); }
  Attrs Run(const Scope& scope, Program program, const Attrs& feeds = {}) const {
    return Run(program, feeds, Attr(), scope.c());
  }

  // Runs only what the fetches and the program's effects need, and returns the fetches in their order.
  std::vector<Tensor> Run(Program program, const Attrs& feeds, const std::vector<Fetch>& fetches) const {
    return Run(scope(), program, feeds, fetches);
  }
  std::vector<Tensor> Run(const Scope& scope, Program program, const Attrs& feeds,
                          const std::vector<Fetch>& fetches) const {
    std::vector<std::string> names;
    for (const Fetch& fetch : fetches) {
      Require(!fetch.value || fetch.value.program() == program, "the fetch '", fetch.name, "' is not of this program");
      // The prefix tells a value from an output of the same name.
      names.push_back(fetch.value ? "%" + fetch.name : fetch.name);
    }
    const Attrs results = Run(program, feeds, Attr(names), scope.c());
    std::vector<Tensor> tensors;
    tensors.reserve(names.size());
    for (const std::string& name : names) tensors.push_back(results.attr(name).AsTensor());
    return tensors;
  }

  // The executor's own scope.
  Scope scope() const { return Scope(std::shared_ptr<TdmScope>(raw_, Api().executor_scope(raw_.get()))); }

  // Integers. Of the executor: `plans_built`, `plans_cached`, `allocations`, `peak_bytes`. Of the last run: `kernels`,
  // `collectives`, `host_to_device_copies`, `device_to_host_copies`, `waits` (of one stream for another), `streams`,
  // `temporary_bytes`, `replayed_kernels` (from graphs).
  Attrs statistics() const {
    TdmAttr dictionary{};
    ThrowIfError(Api().executor_statistics(raw_.get(), &dictionary));
    return Attr::Adopt(dictionary).AsDict();
  }

  // The events recorded since the last call. Each has a `name`, a `category` (step, planning, kernel, copy,
  // communication or allocation), a `track`, a `detail`, and `start` and `end` in nanoseconds of the monotonic clock.
  std::vector<Attrs> TakeProfile() const {
    TdmAttr events{};
    ThrowIfError(Api().executor_take_profile(raw_.get(), &events));
    return Attr::Adopt(events).As<std::vector<Attrs>>();
  }

 private:
  Attrs Run(Program program, const Attrs& feeds, const Attr& fetches, TdmScope* scope) const {
    TdmModule* module = program ? Api().program_module(program.c()) : nullptr;
    const bool startup = program && Api().module_program(module, TDM_STARTUP) == program.c();
    TdmAttr results{};
    ThrowIfError(Api().executor_run(raw_.get(), module, startup ? TDM_STARTUP : TDM_MAIN, scope, Attr(feeds).c(),
                                    fetches.c(), &results));
    return Attr::Adopt(results).AsDict();
  }

  std::shared_ptr<TdmExecutor> raw_;
};

}  // namespace tandem

#endif  // TANDEM_EXECUTOR_H_
