// Computes small values that depend on no input or variable once, while compiling.
//
//   %a = fill_constant() {value = 4.0}
//   %b = sqrt(%a)                         =>    %b = constant() {value = dense<f32[]>[2.0]}
//
// The host's own kernels do the computing, so on a device that runs those the results are the same to the bit.
#include <algorithm>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "tandem/device.h"
#include "tandem/executor.h"
#include "tandem/pass.h"
#include "tandem/rewrite.h"

namespace tandem {
namespace {

class Folder {
 public:
  Folder(Program program, int64_t max_elements) : program_(program), max_elements_(max_elements) {
    // It is one rank's program already, so only the last stage is left.
    scratch_.set("stage", "per-rank");
  }

  // Returns whether it folded anything.
  bool Fold() {
    for (const Op op : program_.ops()) {
      if (IsConstant(op)) CopyToScratch(op);
    }
    Values wanted;
    for (const Op op : program_.ops()) {
      if (constant_ops_.count(op) == 0 || op.operand_count() == 0) continue;
      for (const Value result : op.results()) {
        if (HasUserThatStays(result)) wanted.push_back(result);
      }
    }
    const std::vector<Tensor> tensors = Evaluate(wanted);
    if (tensors.empty()) return false;
    for (size_t i = 0; i < wanted.size(); ++i) {
      const InsertBefore cursor(wanted[i].producer());
      wanted[i].ReplaceWith(program_.Constant(tensors[i]));
    }
    EraseDeadOps(program_, [&](Op op) { return constant_ops_.count(op) > 0; });
    return true;
  }

 private:
  bool IsConstant(Op op) const {
    if (!IsPure(op) || op.is("opaque")) return false;
    for (const Value operand : op.operands()) {
      if (copies_.count(operand) == 0) return false;
    }
    for (const Value result : op.results()) {
      if (!IsKnown(result.shape()) || result.type().elements() > max_elements_) return false;
    }
    return true;
  }

  void CopyToScratch(Op op) {
    Values operands;
    for (const Value operand : op.operands()) operands.push_back(copies_.at(operand));
    std::vector<Type> types;
    for (const Value result : op.results()) types.push_back(result.type());
    Attrs attrs = op.attrs();
    for (const char* placement : {"device", "stream"}) attrs.set(placement, {});
    const Op copy = scratch_.main().CreateTyped(op.name(), operands, attrs, types);
    for (int i = 0; i < op.result_count(); ++i) {
      for (const auto& [name, value] : op.result(i).attrs()) copy.result(i).set(name.c_str(), value);
      copies_.emplace(op.result(i), copy.result(i));
    }
    constant_ops_.insert(op);
  }

  bool HasUserThatStays(Value value) const {
    const std::vector<Op> users = value.users();
    return std::any_of(users.begin(), users.end(), [&](Op user) { return constant_ops_.count(user) == 0; });
  }

  // Empty if an op fails, so that the run reports that, with its rank and step.
  std::vector<Tensor> Evaluate(const Values& wanted) const {
    if (wanted.empty()) return {};
    for (size_t i = 0; i < wanted.size(); ++i) scratch_.main().Output(Str(i), copies_.at(wanted[i]));
    try {
      std::vector<Tensor> tensors(wanted.size());
      for (const auto& [name, value] : Executor().Run(scratch_.main())) tensors[std::stoul(name)] = value.AsTensor();
      return tensors;
    } catch (const Error& error) {
      TANDEM_LOG(TDM_LOG_WARNING, "fold_constants folds nothing in this program: ", error.what());
      return {};
    }
  }

  Program program_;
  int64_t max_elements_;
  Module scratch_;
  std::unordered_map<Value, Value> copies_;
  std::unordered_set<Op> constant_ops_;
};

void FoldConstants(const PassRun& run) {
  bool folded = false;
  for (const Program program : run.module().programs()) {
    folded = Folder(program, run.option<int64_t>("max_elements")).Fold() || folded;
  }
  if (folded && !RunsHostKernels(GetEntry<TdmDevice>(TDM_INTERFACE_DEVICE, run.device()))) {
    run.ReportNumerics(Numerics::kReassociates);
  }
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar,
                  {.name = "fold_constants",
                   .summary = "Computes small values that depend on no input or variable while compiling.",
                   .options = {{"max_elements", 1024, "The most elements of a value that is folded, or folded from."}},
                   .recommended_for = {"cpu", "cuda"},
                   .check =
                       [](const tandem::PassRequest& request) {
                         tandem::Require(request.option<int64_t>("max_elements") > 0, "max_elements must be positive");
                       }},
                  tandem::FoldConstants);
}
