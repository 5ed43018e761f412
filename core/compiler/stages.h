// The stages of compilation, with those that plugins have added.
#ifndef CORE_COMPILER_STAGES_H_
#define CORE_COMPILER_STAGES_H_

#include <algorithm>
#include <string>
#include <vector>

#include "core/base/context.h"
#include "core/base/suggest.h"
#include "core/ir/module.h"
#include "core/registry/registry.h"

namespace tandem::core {

class Stages {
 public:
  Stages() {
    for (const Registration& stage : Registrations(TDM_INTERFACE_STAGE)) {
      const char* after = static_cast<const TdmStage*>(stage.entry)->after;
      const int index = InContext([&] { return Str("the stage '", stage.name, "'"); }, [&] { return Index(after); });
      names_.insert(names_.begin() + index + 1, stage.name);
    }
  }

  int Index(const std::string& name) const {
    const auto found = std::find(names_.begin(), names_.end(), name);
    if (found == names_.end()) Fail(Code::kInvalidArgument, "no stage is called '", name, "'", Suggest(name, names_));
    return static_cast<int>(found - names_.begin());
  }
  const std::string& name(int index) const { return names_[index]; }
  int last() const { return static_cast<int>(names_.size()) - 1; }
  // -1 if the module has been through none.
  int Reached(const Module& module) const {
    return module.attrs().has("stage") ? Index(module.attrs().get<std::string>("stage")) : -1;
  }

 private:
  std::vector<std::string> names_ = {"specialise", "forward",   "gradients", "global",
                                     "complete",   "partition", "per-rank",  "plan"};
};

}  // namespace tandem::core

#endif  // CORE_COMPILER_STAGES_H_
