#include "testing/conformance/sharding/rule_checker.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <random>
#include <span>
#include <utility>

#include "tandem/ops/elementwise.h"
#include "tandem/ops/reduce.h"
#include "tandem/sharding_rule.h"
#include "tandem/variables.h"
#include "testing/conformance/sharding/shardings.h"

namespace tandem {
namespace {

// A sharding for each operand and then each result. None leaves it to completion.
using Trial = std::vector<std::optional<Sharding>>;

// One op on its own.
struct Subject {
  Op op;
  std::vector<Tensor> operands;
  std::vector<Tensor> results = {};

  const Tensor& tensor(size_t i) const { return i < operands.size() ? operands[i] : results[i - operands.size()]; }
  size_t tensor_count() const { return op.operand_count() + op.result_count(); }
};

bool Communicable(DType dtype) { return dtype != DType::kU32 && dtype != DType::kU64 && dtype != DType::kI16; }
bool Summable(DType dtype) {
  return dtype == DType::kF64 || dtype == DType::kF32 || dtype == DType::kI64 || dtype == DType::kI32;
}

// Floats become multiples of 1/1024, so that addends make them up exactly and comparisons cannot tip over.
Tensor Coarsened(const Tensor& tensor) {
  if (!IsFloat(tensor.dtype())) return tensor;
  std::vector<double> values = tensor.values();
  for (double& value : values) value = std::abs(value) < 1e9 ? std::round(value * 1024) / 1024 : value;
  return Tensor::FromValues(tensor.type(), values);
}

// Sums of addends are only as good as the whole while all numbers are finite and of a moderate size.
bool AllowsPartialSums(const Subject& subject) {
  for (size_t i = 0; i < subject.tensor_count(); ++i) {
    for (const double value : subject.tensor(i).values()) {
      if (!(std::abs(value) < 1e6)) return false;
    }
  }
  return true;
}

std::vector<Trial> ListTrials(const Subject& subject, const Mesh& mesh, int max_combinations) {
  const size_t operands = subject.operands.size();
  const size_t tensors = subject.tensor_count();
  const bool partial = AllowsPartialSums(subject);
  std::vector<Trial> trials;
  std::vector<std::vector<Sharding>> choices;
  double combinations = 1;
  for (size_t i = 0; i < tensors; ++i) {
    const Type& type = subject.tensor(i).type();
    choices.push_back(AllShardings(mesh, type.rank(), partial && i < operands && Summable(type.dtype)));
    if (i < operands) combinations *= static_cast<double>(choices[i].size());
    for (const Sharding& sharding : choices[i]) trials.emplace_back(tensors)[i] = sharding;
  }

  const ShardingRule rule = FindShardingRule(subject.op).value_or(ShardingRule());
  for (const std::vector<int>& linear : rule.linear) {
    const auto is_summable = [&](int i) { return Summable(subject.tensor(i).dtype()); };
    if (linear.size() < 2 || !std::ranges::all_of(linear, is_summable)) continue;
    for (const Sharding& first : choices[linear[0]]) {
      if (first.partial.empty()) continue;
      Trial& trial = trials.emplace_back(tensors);
      for (const int i : linear) trial[i] = Sharding{mesh.name, choices[i][0].dims, first.partial};
      trial[linear[0]] = first;
    }
  }

  std::mt19937_64 generator(operands);
  for (int n = 0; operands > 1 && n < std::min<double>(combinations, max_combinations); ++n) {
    Trial& trial = trials.emplace_back(tensors);
    size_t rest = n;
    for (size_t i = 0; i < operands; ++i) {
      trial[i] = choices[i][(combinations > max_combinations ? generator() : rest) % choices[i].size()];
      rest /= choices[i].size();
    }
  }

  // Partial sums go through an op only if something wants them beyond it, so the results ask for them.
  for (Trial& trial : trials) {
    AxisNames axes;
    for (const std::string& axis : mesh.axes) {
      const auto is_partial = [&](const auto& sharding) {
        return sharding && std::ranges::count(sharding->partial, axis);
      };
      if (std::ranges::any_of(trial, is_partial)) axes.push_back(axis);
    }
    for (size_t i = operands; !axes.empty() && i < tensors; ++i) {
      if (Summable(subject.tensor(i).dtype())) trial[i] = Sharding{mesh.name, choices[i][0].dims, axes};
    }
  }
  return trials;
}

std::string Describe(const Trial& trial, size_t operands) {
  std::string text = "(";
  for (size_t i = 0; i < trial.size(); ++i) {
    text += i == operands ? ") -> (" : i > 0 ? ", " : "";
    text += trial[i] ? ToString(*trial[i]) : "any";
  }
  return text + ")";
}

// A module with a copy of the op for each trial, and each rank's feeds.
std::vector<Attrs> Build(const Subject& subject, std::span<const Trial> trials, const Mesh& mesh, Program program) {
  AddMesh(program.module(), mesh);
  std::vector<std::vector<Attrs::Entry>> feeds(mesh.ranks.size());
  Attrs attrs = subject.op.attrs();
  for (const char* name : {"role", "forward"}) attrs.set(name, {});
  for (size_t n = 0; n < trials.size(); ++n) {
    const Trial& trial = trials[n];
    Values values;
    for (const Tensor& operand : subject.operands) {
      const std::string name = Str("x", n, "_", values.size());
      const std::optional<Sharding>& sharding = trial[values.size()];
      for (const int rank : mesh.ranks)
        feeds[rank].emplace_back(name, sharding ? FeedFor(operand, *sharding, mesh, rank) : operand);
      values.push_back(program.Input(name, operand.type()));
    }
    attrs.set("loc", Describe(trial, values.size()));
    for (const Value result : program.Create(subject.op.name(), values, attrs).results()) {
      program.Output(Str("y", n, "_", values.size()), result);
      values.push_back(result);
    }
    for (size_t i = 0; i < values.size(); ++i) {
      if (trial[i]) values[i].set("shard", trial[i]->ToAttr());
    }
  }
  return {feeds.begin(), feeds.end()};
}

// Sums may be taken in another order, so floats may differ by rounding, relative to the largest number involved.
std::string Mismatch(const Tensor& actual, const Tensor& expected) {
  if (actual.type() != expected.type()) return Str("is ", actual.type(), ", not ", expected.type());
  const std::vector<double> wanted = expected.values();
  double magnitude = 1;
  for (const double value : wanted) magnitude = std::max(magnitude, std::isfinite(value) ? std::abs(value) : 0);
  const DType dtype = expected.dtype();
  const double relative = dtype == DType::kF64 ? 1e-11 : dtype == DType::kF32 ? 1e-4 : IsFloat(dtype) ? 2e-2 : 0;
  for (int64_t i = 0; i < actual.elements(); ++i) {
    const double got = actual.at(i);
    if (got == wanted[i] || std::abs(got - wanted[i]) <= relative * magnitude) continue;
    if (!std::isnan(got) || !std::isnan(wanted[i])) return Str("has ", got, " for ", wanted[i], " at index ", i);
  }
  return "";
}

// What is wrong with the first trial that fails, or "".
std::string RunTrials(const Subject& subject, std::span<const Trial> trials, const Mesh& mesh, ThreadRanks& ranks) {
  const Module module;
  const std::vector<Attrs> feeds = Build(subject, trials, mesh, module.main());
  ranks.Load(module);
  const Attrs outputs = ranks.StepEach(feeds);
  for (size_t n = 0; n < trials.size(); ++n) {
    for (size_t i = subject.operands.size(); i < subject.tensor_count(); ++i) {
      const std::string mismatch = Mismatch(outputs.attr(Str("y", n, "_", i)).AsTensor(), subject.tensor(i));
      if (mismatch.empty()) continue;
      return Str("under ", Describe(trials[n], subject.operands.size()), ", result ", i - subject.operands.size(), " ",
                 mismatch);
    }
  }
  return "";
}

// Equal for ops that differ only in their sizes and numbers.
std::string KindOf(Op op) {
  const ShardingRule rule = FindShardingRule(op).value_or(ShardingRule());
  std::string kind = Str(op.name(), rule.operands, rule.results, rule.linear);
  for (const FactorKind factor : rule.factor_kinds) kind += Str(static_cast<int>(factor));
  for (const Value operand : op.operands())
    kind += Str(operand.rank(), IsFloat(operand.dtype()), operand.type().elements() == 0);
  for (const auto& [name, value] : op.attrs()) {
    if (value.kind() == Attr::Kind::kBool) kind += Str(name, value.AsBool());
  }
  return kind;
}

// The case's graph, with the gradient of the sum of its results' squares.
Module ExpandedGraph(const OpCase& op_case, const BuiltCase& built, DType dtype) {
  Values differentiable;
  for (size_t i = 0; i < built.inputs.size(); ++i) {
    if (op_case.inputs[i].differentiable && built.inputs[i].dtype() == dtype) differentiable.push_back(built.inputs[i]);
  }
  Value loss;
  for (const Value result : built.results) {
    if (!op_case.check_gradient || dtype != DType::kF64 || differentiable.empty() || result.dtype() != dtype) continue;
    loss = loss ? loss + Sum(result * result) : Sum(result * result);
  }
  for (const Value gradient : loss ? Gradients(loss, differentiable) : Values()) {
    built.module.main().Output("gradient_" + gradient.name(), gradient);
  }
  return Compile(built.module, {.stop_after = "gradients"}).module;
}

}  // namespace

void RuleChecker::CheckOp(Op op, const std::vector<Tensor>& operands, std::vector<std::string>& problems) {
  const std::vector<Mesh> meshes = {Mesh::Of("m", {{"x", 2}}), Mesh::Of("m", {{"x", 3}}),
                                    Mesh::Of("m", {{"x", 2}, {"y", 2}})};
  Subject subject{op, operands};
  const Module alone;
  const Trial unsharded(subject.tensor_count());
  const Attrs feeds = Build(subject, {&unsharded, 1}, Mesh::Of("m", {}), alone.main())[0];
  const Attrs outputs = Executor().Run(alone.main(), feeds);
  for (size_t i = operands.size(); i < subject.tensor_count(); ++i) {
    subject.results.push_back(outputs.attr(Str("y0_", i)).AsTensor());
  }

  // Few enough for the module to stay in the processor's cache while each rank compiles it.
  constexpr size_t kTrialsInModule = 8;
  for (const Mesh& mesh : meshes) {
    const int count = static_cast<int>(mesh.ranks.size());
    ThreadRanks& ranks = ranks_.try_emplace(count, count).first->second;
    const std::vector<Trial> trials = ListTrials(subject, mesh, max_combinations_);
    trial_count_ += std::ssize(trials);
    std::string problem;
    for (size_t first = 0; first < trials.size() && problem.empty(); first += kTrialsInModule) {
      try {
        problem = RunTrials(subject, {&trials[first], std::min(kTrialsInModule, trials.size() - first)}, mesh, ranks);
      } catch (const Error& error) {
        problem = error.what();
      }
    }
    if (!problem.empty()) problems.push_back(Str(op, " on a mesh of ", mesh.sizes, ": ", problem));
  }
}

std::vector<std::string> RuleChecker::Check(const OpCase& op_case) {
  const DType dtype = std::ranges::count(op_case.dtypes, DType::kF64) > 0 ? DType::kF64 : op_case.dtypes.at(0);
  const BuiltCase built = BuildCase(op_case, dtype);
  const Module module = ExpandedGraph(op_case, built, dtype);
  const Executor executor;
  executor.Run(module.startup());
  std::vector<std::string> problems;
  for (const Op op : module.main().ops()) {
    const Values values = op.operands();
    const auto travels = [](Value value) { return Communicable(value.dtype()); };
    if (op.result_count() == 0 || op.is("input") || op.is("read") || !std::ranges::all_of(values, travels) ||
        !std::ranges::all_of(op.results(), travels) || !checked_kinds_.insert(KindOf(op)).second) {
      continue;
    }
    checked_ops_.emplace(op.name());
    if (std::ssize(checked_kinds_) % part_count_ != part_index_) continue;
    std::vector<Tensor> operands;
    for (const Value value : values)
      operands.push_back(Coarsened(executor.Run(module.main(), built.feeds, {value})[0]));
    CheckOp(op, operands, problems);
  }
  return problems;
}

std::vector<std::string> RuleChecker::UncheckedOps() const {
  std::vector<std::string> names;
  for (const EntryInfo& entry : ListEntries()) {
    if (entry.interface == TDM_INTERFACE_SHARDING_RULE && !checked_ops_.contains(entry.name))
      names.push_back(entry.name);
  }
  return names;
}

}  // namespace tandem
