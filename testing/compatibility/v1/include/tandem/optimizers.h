// Turning a model into a training program. docs/nn.md lists the optimizers and their options.
#ifndef TANDEM_OPTIMIZERS_H_
#define TANDEM_OPTIMIZERS_H_

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tandem/guards.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/reduce.h"
#include "tandem/sharding.h"
#include "tandem/variables.h"

namespace tandem {
namespace internal {

struct Optimizer {
  std::string op;
  Attrs options;
  // The suffixes of the variables that it keeps for each parameter. An op with such state also takes the step count.
  std::vector<std::string> state;
  // 0 for no clipping.
  double max_grad_norm;
};

inline Attrs OptimizerDefaults(std::string_view name) {
  if (name == "adamw") return {{"lr", 1e-3}, {"beta1", 0.9}, {"beta2", 0.999}, {"eps", 1e-8}, {"weight_decay", 1e-2}};
  Require(name == "sgd" || name == "momentum", "unknown optimizer '", name, "'; use sgd, momentum or adamw");
  const double momentum = name == "sgd" ? 0 : 0.9;
  return {{"lr", 1e-3}, {"momentum", momentum}, {"dampening", 0.0}, {"weight_decay", 0.0}, {"nesterov", false}};
}

inline Attrs ParseOptimizerOptions(const std::string& name, const std::string& text) {
  Attrs defaults = OptimizerDefaults(name);
  defaults.set("max_grad_norm", 0.0);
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
  Attrs options = ParseOptimizerOptions(name, colon == std::string::npos ? "" : spec.substr(colon + 1));
  const auto max_norm = options.get<double>("max_grad_norm");
  Require(max_norm >= 0, "'max_grad_norm' cannot be negative, but is ", max_norm, "; 0 turns clipping off");
  options.set("max_grad_norm", {});
  if (name == "adamw") return {"adamw", options, {"exp_avg", "exp_avg_sq"}, max_norm};
  if (options.get<double>("momentum") != 0 || options.get<bool>("nesterov")) {
    return {"momentum", options, {"momentum_buffer"}, max_norm};
  }
  return {"sgd", {{"lr", options.attr("lr")}, {"weight_decay", options.attr("weight_decay")}}, {}, max_norm};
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

inline Value AsType(Operand x, DType dtype) { return x.dtype() == dtype ? Value(x) : Cast(x, dtype); }

// The sum of `terms`, each of which is a sum over a tensor that is laid out as its one of `sources` is. Terms that the
// same axes split are added first, so that the ranks reduce them once.
inline Value AddByLayout(const Values& sources, const Values& terms, Location at = Location::Here()) {
  std::map<AxisNames, Value> totals;
  for (size_t i = 0; i < terms.size(); ++i) {
    const Op read = sources[i].producer();
    const Value source =
        read.is("read") ? read.program().module().FindVariable(read.get<std::string>("name")) : sources[i];
    AxisNames axes;
    for (const AxisNames& dim : source.get<Sharding>("shard", {}).dims) axes.insert(axes.end(), dim.begin(), dim.end());
    std::sort(axes.begin(), axes.end());
    Value& total = totals[axes];
    total = total ? Operand(total, at) + terms[i] : terms[i];
  }
  Value sum;
  for (const auto& [axes, total] : totals) sum = sum ? Operand(sum, at) + total : total;
  return sum;
}

// As torch.nn.utils.clip_grad_norm_ does. The norm is of the whole tensors, so no layout can count an element twice.
inline Values ClipByGlobalNorm(const Values& parameters, const Values& gradients, double max_norm, Location at) {
  const Program main = gradients[0].program();
  const std::vector<Op> ops = main.ops();
  Require(!main.module().get<bool>("per_rank", false) &&
              std::none_of(ops.begin(), ops.end(), [](Op op) { return op.communicates(); }),
          "'max_grad_norm' cannot tell which weights of a program that is written per rank are copies; write the "
          "program globally, with shardings");
  const bool any_f64 =
      std::any_of(gradients.begin(), gradients.end(), [](Value g) { return g.dtype() == DType::kF64; });
  Values squares;
  for (const Value gradient : gradients) {
    const Operand wide(AsType({gradient, at}, any_f64 ? DType::kF64 : DType::kF32), at);
    squares.push_back(Sum({wide * wide, at}));
  }
  const Operand norm(Sqrt({AddByLayout(parameters, squares, at), at}), at);
  if (!main.Find("grad_norm")) norm.Named("grad_norm");
  const Operand ratio(max_norm / Operand(norm + 1e-6, at), at);
  const Operand factor(Minimum(ratio, Scalar(ratio, 1)), at);
  Values clipped;
  for (const Value gradient : gradients) clipped.push_back(Operand(gradient, at) * AsType(factor, gradient.dtype()));
  return clipped;
}

}  // namespace internal

// Makes each run of the main program one step of `optimizer` on every trainable variable that it reads. `optimizer` is
// "sgd", "momentum" or "adamw", with any options, as in "adamw:lr=1e-3,weight_decay=0.1"; "" is "adamw".
// For a variable w, the gradient is the value "w.grad", and the optimizer's state is in variables such as "w.exp_avg".
// The option max_grad_norm clips the gradients by their global norm, "grad_norm"; "w.grad" is from before that.
inline void Minimize(Operand loss, const std::string& optimizer = "") {
  const Program main = loss.program();
  const Module module = main.module();
  Require(main == module.main(), "the loss must be a value of the main program");
  const internal::Optimizer chosen = internal::ParseOptimizer(optimizer);
  const Values parameters = internal::ReadParameters(main);
  Require(!parameters.empty(), "there is nothing to train: the main program reads no variable with trainable = true");
  Values gradients = Gradients(loss, parameters);
  for (size_t i = 0; i < parameters.size(); ++i) {
    gradients[i].Named(parameters[i].producer().get<std::string>("name") + ".grad");
  }

  const AttrGuard role(main, "role", "update");
  if (chosen.max_grad_norm > 0) {
    gradients = internal::ClipByGlobalNorm(parameters, gradients, chosen.max_grad_norm, loss.at);
  }
  Value step;
  if (!chosen.state.empty()) {
    step = Variable(module, "optimizer.step", {DType::kI64, {}}, ConstantInit(0), loss.at);
    Increment(step, 1, loss.at);
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto name = parameters[i].producer().get<std::string>("name");
    std::vector<std::string> updated = {name};
    Values operands = {parameters[i], gradients[i]};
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
