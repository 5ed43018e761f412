// Turning a model into a training program. docs/nn.md lists the optimizers and their options.
#ifndef TANDEM_OPTIMIZERS_H_
#define TANDEM_OPTIMIZERS_H_

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tandem/guards.h"
#include "tandem/ops/elementwise.h"
#include "tandem/variables.h"

namespace tandem {
namespace internal {

struct Optimizer {
  std::string op;
  Attrs options;
  // The suffixes of the variables that it keeps for each parameter. An op with such state also takes the step count.
  std::vector<std::string> state;
};

inline Attrs OptimizerDefaults(std::string_view name) {
  if (name == "adamw") return {{"lr", 1e-3}, {"beta1", 0.9}, {"beta2", 0.999}, {"eps", 1e-8}, {"weight_decay", 1e-2}};
  Require(name == "sgd" || name == "momentum", "unknown optimizer '", name, "'; use sgd, momentum or adamw");
  const double momentum = name == "sgd" ? 0 : 0.9;
  return {{"lr", 1e-3}, {"momentum", momentum}, {"dampening", 0.0}, {"weight_decay", 0.0}, {"nesterov", false}};
}

inline Attrs ParseOptimizerOptions(const std::string& name, const std::string& text) {
  const Attrs defaults = OptimizerDefaults(name);
  std::vector<TdmOption> options;
  for (const Attrs::Entry& option : defaults) options.push_back({option.first.c_str(), "", option.second.c()});
  TdmAttr values{};
  ThrowIfError(Api().options_parse(Str("the optimizer '", name, "'").c_str(), options.data(),
                                   static_cast<int32_t>(options.size()), text.c_str(), &values));
  return Attr::Adopt(values).AsDict();
}

inline Optimizer ParseOptimizer(const std::string& spec) {
  const size_t colon = spec.find(':');
  const std::string name = spec.empty() ? "adamw" : spec.substr(0, colon);
  const Attrs options = ParseOptimizerOptions(name, colon == std::string::npos ? "" : spec.substr(colon + 1));
  if (name == "adamw") return {"adamw", options, {"exp_avg", "exp_avg_sq"}};
  if (options.get<double>("momentum") != 0 || options.get<bool>("nesterov")) {
    return {"momentum", options, {"momentum_buffer"}};
  }
  return {"sgd", {{"lr", options.attr("lr")}, {"weight_decay", options.attr("weight_decay")}}, {}};
}

// One value for each trainable variable that the program reads. Further reads of a variable are merged into its first.
inline Values ReadParameters(Program program) {
  const Module module = program.module();
  std::unordered_map<std::string, Value> first_reads;
  Values parameters;
  for (const Op op : program.ops()) {
    if (!op.is("read") && !op.is("assign")) continue;
    const auto name = op.get<std::string>("name");
    const Value variable = module.FindVariable(name);
    if (!variable || !variable.get<bool>("trainable", false)) continue;
    Require(op.is("read"), "the main program already updates the trainable variable '", name,
            "'; train a model that has no optimizer of its own (a zoo model takes train=false)");
    Require(IsFloat(variable.dtype()), "the trainable variable '", name, "' must be floating-point, not ",
            variable.type());
    const auto [first, is_new] = first_reads.emplace(name, op.result());
    if (is_new) {
      parameters.push_back(op.result());
    } else {
      op.ReplaceWith({first->second});
    }
  }
  return parameters;
}

// Zeros that are laid out and stored as `variable` is.
inline Value StateLike(const Module& module, Value variable, const std::string& name, Location at) {
  const Value state = Variable(module, name, variable.type(), ConstantInit(0), at);
  for (const char* attr : {"shard", "stored_shape"}) module.FindVariable(name).set(attr, variable.attr(attr));
  return state;
}

}  // namespace internal

// Makes each run of the main program one step of `optimizer` on every trainable variable that it reads. `optimizer` is
// "sgd", "momentum" or "adamw", with any options, as in "adamw:lr=1e-3,weight_decay=0.1"; "" is "adamw".
// For a variable w, the gradient is the value "w.grad", and the optimizer's state is in variables such as "w.exp_avg".
inline void Minimize(Operand loss, const std::string& optimizer = "") {
  const Program main = loss.program();
  const Module module = main.module();
  Require(main == module.main(), "the loss must be a value of the main program");
  const internal::Optimizer chosen = internal::ParseOptimizer(optimizer);
  const Values parameters = internal::ReadParameters(main);
  Require(!parameters.empty(), "there is nothing to train: the main program reads no variable with trainable = true");
  const Values gradients = Gradients(loss, parameters);

  const AttrGuard role(main, "role", "update");
  Value step;
  if (!chosen.state.empty()) {
    step = Variable(module, "optimizer.step", {DType::kI64, {}}, ConstantInit(0), loss.at);
    Increment(step, 1, loss.at);
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto name = parameters[i].producer().get<std::string>("name");
    std::vector<std::string> updated = {name};
    Values operands = {parameters[i], gradients[i].Named(name + ".grad")};
    for (const std::string& suffix : chosen.state) {
      updated.push_back(Str(name, ".", suffix));
      operands.push_back(internal::StateLike(module, module.FindVariable(name), updated.back(), loss.at));
    }
    if (step) operands.push_back(step);
    const Values results = main.Create(chosen.op, operands, chosen.options, loss.at).results();
    for (size_t j = 0; j < updated.size(); ++j) {
      main.Assign(updated[j], results[j].Named(updated[j] + ".next"), loss.at);
    }
  }
}

}  // namespace tandem

#endif  // TANDEM_OPTIMIZERS_H_
