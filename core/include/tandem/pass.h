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
};

// One application of a pass.
class PassRun {
 public:
  explicit PassRun(TdmPassRun* raw) : raw_(raw) {}

  Module module() const { return Module(raw_->module); }
  template <class T>
  T option(const char* name) const {
    return Attr::FromC(raw_->options).AsDict().get<T>(name);
  }
  // The names of what the module is compiled for.
  std::string device() const { return Attr::FromC(raw_->target).AsDict().get<std::string>("device"); }
  std::string communicator() const { return Attr::FromC(raw_->target).AsDict().get<std::string>("communicator"); }
  // Corrects the declared numerics for this application.
  void ReportNumerics(Numerics numerics) const { raw_->numerics = static_cast<int32_t>(numerics); }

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
};

// `run` may change both programs. The module is verified afterwards.
inline void AddPass(Registrar& registrar, PassDefinition definition, std::function<void(const PassRun&)> run) {
  using Body = decltype(run);
  const PassDefinition& kept = *registrar.Keep(std::move(definition));
  registrar.Add(TDM_INTERFACE_PASS, kept.name,
                TdmPass{TDM_END_OF(TdmPass, run), registrar.Keep(std::move(run)), kept.summary.c_str(),
                        kept.stage.c_str(), kept.order, kept.required ? 1 : 0, static_cast<int32_t>(kept.numerics),
                        static_cast<int32_t>(kept.options.size()), internal::KeepOptions(registrar, kept.options),
                        [](void* data, TdmPassRun* raw) {
                          return CatchErrors([&] { (*static_cast<Body*>(data))(PassRun(raw)); });
                        }});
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
