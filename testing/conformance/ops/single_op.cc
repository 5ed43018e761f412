#include "testing/conformance/ops/single_op.h"

#include <algorithm>

#include "tandem/executor.h"
#include "tandem/sharding_rule.h"

namespace tandem {
namespace {

// A module whose main program has the inputs "x0", "x1", ....
Module WithInputs(const TypeNames& types) {
  std::string text = "main {\n";
  for (size_t i = 0; i < types.size(); ++i) text += Str("%x", i, " = input \"x", i, "\" : ", types[i], "\n");
  return Module::Parse(text + "}\n");
}

Op ApplyToInputs(const Module& module, const std::string& op, const Attrs& attrs) {
  Values inputs;
  for (const Op input : module.main().ops()) inputs.push_back(input.result());
  return module.main().Create(op, inputs, attrs);
}

std::string Describe(const ShardingRule& rule, const std::vector<ShardingRule::TensorFactors>& tensors) {
  std::string text;
  for (const ShardingRule::TensorFactors& tensor : tensors) {
    std::vector<std::string> dimensions;
    for (const std::vector<int>& factors : tensor) {
      dimensions.emplace_back(factors.empty() ? "_" : "");
      for (const int factor : factors) {
        dimensions.back() += static_cast<char>((rule.factor_kinds[factor] == FactorKind::kWhole ? 'A' : 'a') + factor);
      }
    }
    text += Str(text.empty() ? "" : ",", dimensions);
  }
  return text;
}

}  // namespace

std::string InferTypes(const std::string& op, const TypeNames& operands, const Attrs& attrs) {
  const Module module = WithInputs(operands);
  std::string text;
  try {
    for (const Value result : ApplyToInputs(module, op, attrs).results()) {
      text += Str(text.empty() ? "" : " ", result.type());
    }
  } catch (const Error& error) {
    if (error.code() != Code::kInvalidArgument) throw;
    return Str("refused: ", error.what());
  }
  return text;
}

std::string DescribeRule(const std::string& op, const TypeNames& operands, const Attrs& attrs) {
  const Module module = WithInputs(operands);
  const auto rule = FindShardingRule(ApplyToInputs(module, op, attrs));
  if (!rule) return "none";
  std::string text = Str(Describe(*rule, rule->operands), " -> ", Describe(*rule, rule->results));
  if (std::ranges::count(rule->factor_kinds, FactorKind::kReduction) > 0) text += " " + rule->reduction;
  if (rule->positional) text += " positional";
  return rule->linear.empty() ? text : Str(text, " linear ", rule->linear);
}

Tensor RunOp(const std::string& op, const std::vector<Tensor>& operands, const Attrs& attrs, int threads) {
  TypeNames types;
  Attrs feeds;
  for (const Tensor& operand : operands) {
    feeds.set(Str("x", types.size()), operand);
    types.push_back(ToString(operand.type()));
  }
  const Module module = WithInputs(types);
  const Value result = ApplyToInputs(module, op, attrs).result();
  return Executor({.threads = threads}).Run(module.main(), feeds, {result})[0];
}

}  // namespace tandem
