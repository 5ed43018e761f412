// Registering a pass. docs/writing-a-pass.md walks through one.
#ifndef TANDEM_PASS_H_
#define TANDEM_PASS_H_

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "tandem/guards.h"
#include "tandem/ir.h"
#include "tandem/plugin.h"

namespace tandem {

// What a pass does to the results.
enum class Numerics : int32_t {
  kExact = TDM_NUMERICS_EXACT,
  kReassociates = TDM_NUMERICS_REASSOCIATES,
  kLowersPrecision = TDM_NUMERICS_LOWERS_PRECISION,
  // The pass loses accuracy on purpose, by as much as its `approximation` says.
  kApproximates = TDM_NUMERICS_APPROXIMATES,
};

// A fusion pass hides ops from the other kinds, so it must follow those in its stage.
enum class PassKind : int32_t {
  kComputation = TDM_PASS_COMPUTATION,
  kCommunication = TDM_PASS_COMMUNICATION,
  kParallel = TDM_PASS_PARALLEL,
  kFusion = TDM_PASS_FUSION,
};

// What a pass was asked for. It is all that a self-check sees.
class PassRequest {
 public:
  PassRequest(const TdmAttr& options, const TdmAttr& target)
      : options_(Attr::FromC(options).AsDict()), target_(Attr::FromC(target).AsDict()) {}

  template <class T>
  T option(const char* name) const {
    return options_.get<T>(name);
  }
  // The names of what the module is compiled for.
  std::string device() const { return target_.get<std::string>("device"); }
  std::string communicator() const { return target_.get<std::string>("communicator"); }

 private:
  Attrs options_;
  Attrs target_;
};

// Carries results from one pass to later ones. Start each name with the name of the pass that sets it.
class PassContext : public AttrReader<PassContext> {
 public:
  explicit PassContext(TdmPassRun* raw) : raw_(raw) {}

  // None if absent.
  Attr attr(const char* name) const { return Attr::FromC(Api().attrs_get(raw_->context, name)); }
  void set(const char* name, const Attr& value) const { ThrowIfError(Api().attrs_set(raw_->context, name, value.c())); }
  // The names of the passes that have run, in order.
  std::vector<std::string> applied() const { return Attr::FromC(raw_->applied).As<std::vector<std::string>>(); }

 private:
  TdmPassRun* raw_;
};

// One application of a pass.
class PassRun : public PassRequest {
 public:
  explicit PassRun(TdmPassRun* raw) : PassRequest(raw->options, raw->target), raw_(raw) {}

  Module module() const { return Module(raw_->module); }
  PassContext context() const { return PassContext(raw_); }
  // Corrects the declared numerics for this application.
  void ReportNumerics(Numerics numerics) const { raw_->numerics = static_cast<int32_t>(numerics); }
  // Says that this application may put each output and gradient off by `share` of its norm.
  void ReportApproximation(double share) const {
    Require(raw_->size >= TDM_END_OF(TdmPassRun, approximation),
            "this Tandem cannot take an approximation; upgrade it");
    ReportNumerics(Numerics::kApproximates);
    raw_->approximation = share;
  }

 private:
  TdmPassRun* raw_;
};

struct PassDefinition {
  std::string name;
  std::string summary;
  // "forward", "global", "per-rank", or any other stage of docs/architecture.md.
  std::string stage = "per-rank";
  Numerics numerics = Numerics::kExact;
  std::vector<Option> options = {};
  // Within a stage, lower runs earlier; passes of equal order run as they were listed.
  int order = 0;
  // Whether it is part of every compilation.
  bool required = false;
  PassKind kind = PassKind::kComputation;
  // The passes that it must follow, must precede and cannot run with. Each binds only if that pass is asked for too.
  std::vector<std::string> after = {};
  std::vector<std::string> before = {};
  std::vector<std::string> excludes = {};
  // The devices on which -O runs it, such as {"cpu", "cuda"}. "cpu" covers every device that runs the CPU's kernels.
  std::vector<std::string> recommended_for = {};
  // The self-check. Called before any pass runs; throws an Error that says why this one cannot.
  std::function<void(const PassRequest&)> check = nullptr;
  // With Numerics::kApproximates, the share of its norm by which each output and gradient may be off, such as 0.02.
  double approximation = 0;
};

namespace internal {

// `names` must already be kept.
inline const char* const* KeepNames(Registrar& registrar, const std::vector<std::string>& names) {
  std::vector<const char*> raw;
  raw.reserve(names.size() + 1);
  for (const std::string& name : names) raw.push_back(name.c_str());
  raw.push_back(nullptr);
  return registrar.Keep(std::move(raw))->data();
}

}  // namespace internal

// `run` may change both programs. The module is verified afterwards.
inline void AddPass(Registrar& registrar, PassDefinition definition, std::function<void(const PassRun&)> run) {
  using Pass = std::pair<PassDefinition, decltype(run)>;
  Pass* pass = registrar.Keep(Pass(std::move(definition), std::move(run)));
  const PassDefinition& kept = pass->first;
  const auto apply = [](void* data, TdmPassRun* raw) {
    return CatchErrors([&] { static_cast<Pass*>(data)->second(PassRun(raw)); });
  };
  const auto check = [](void* data, TdmAttr options, TdmAttr target) {
    return CatchErrors([&] {
      if (const auto& own = static_cast<Pass*>(data)->first.check) own(PassRequest(options, target));
    });
  };
  registrar.Add(TDM_INTERFACE_PASS, kept.name,
                TdmPass{TDM_END_OF(TdmPass, approximation), pass, kept.summary.c_str(), kept.stage.c_str(), kept.order,
                        kept.required ? 1 : 0, static_cast<int32_t>(kept.numerics),
                        static_cast<int32_t>(kept.options.size()), internal::KeepOptions(registrar, kept.options),
                        apply, static_cast<int32_t>(kept.kind), internal::KeepNames(registrar, kept.after),
                        internal::KeepNames(registrar, kept.before), internal::KeepNames(registrar, kept.excludes),
                        internal::KeepNames(registrar, kept.recommended_for), check, kept.approximation});
}

// Adds a stage to the pipeline, right after an existing one.
inline void AddStage(Registrar& registrar, const std::string& name, const std::string& after) {
  registrar.Add(TDM_INTERFACE_STAGE, name, TdmStage{TDM_END_OF(TdmStage, after), registrar.Keep(after)->c_str()});
}

// Whether a kernel accepts `op` where it is placed, in a run on `device`.
inline bool HasKernel(Op op, const std::string& device) {
  int32_t found = 0;
  ThrowIfError(Api().op_has_kernel(op.c(), device.c_str(), &found));
  return found != 0;
}

}  // namespace tandem

#endif  // TANDEM_PASS_H_
