#include "plugins/importers/paddle/pullback.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "tandem/ops/elementwise.h"
#include "tandem/plugin.h"

namespace tandem::importers::paddle_import {
namespace {

// It has an entry for each value that depends on a wanted input. Null stands for zeros.
using Gradients = std::unordered_map<Value, Value>;

void PropagateThrough(Op op, Gradients& gradients) {
  std::vector<TdmValue*> incoming;
  for (const Value result : op.results()) {
    incoming.push_back(gradients.contains(result) ? gradients[result].c_or_null() : nullptr);
  }
  if (std::ranges::count(incoming, nullptr) == std::ssize(incoming)) return;
  std::vector<uint8_t> needed;
  for (const Value operand : op.operands()) needed.push_back(gradients.contains(operand) ? 1 : 0);
  std::vector<TdmValue*> outgoing(needed.size());
  const auto& rule = GetEntry<TdmGradient>(TDM_INTERFACE_GRADIENT, std::string(op.name()));
  ThrowIfError(rule.build(rule.data, op.c(), incoming.data(), needed.data(), outgoing.data()));
  for (int i = 0; i < op.operand_count(); ++i) {
    if (needed[i] == 0 || outgoing[i] == nullptr) continue;
    Value& total = gradients[op.operand(i)];
    total = total ? total + Value(outgoing[i]) : Value(outgoing[i]);
  }
}

}  // namespace

Values Pullback(const Values& inputs, const std::vector<bool>& wanted,
                const std::function<Value(const Values&)>& forward, Value dy) {
  // Each input gets a stand-in, so that a value that is given twice has a gradient for each use.
  Values stand_ins;
  Gradients gradients;
  for (size_t i = 0; i < inputs.size(); ++i) {
    stand_ins.push_back(Opaque(inputs[i]));
    if (wanted[i] && IsFloat(inputs[i].dtype())) gradients.emplace(stand_ins.back(), Value());
  }
  const Value y = forward(stand_ins);
  Require(y.type() == dy.type(), "the gradient of its result must be ", y.type(), ", not ", dy.type());
  std::vector<Op> varying;
  for (Op op = stand_ins.back().producer().next(); op; op = op.next()) {
    if (std::ranges::none_of(op.operands(), [&](Value operand) { return gradients.contains(operand); })) continue;
    varying.push_back(op);
    for (const Value result : op.results()) {
      if (IsFloat(result.dtype())) gradients.emplace(result, Value());
    }
  }
  if (gradients.contains(y)) gradients[y] = dy;
  for (const Op op : std::views::reverse(varying)) PropagateThrough(op, gradients);

  Values results(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (wanted[i])
      results[i] = gradients[stand_ins[i]] ? gradients[stand_ins[i]] : Zeros(dy.program(), inputs[i].type());
    stand_ins[i].producer().ReplaceWith({inputs[i]});
  }
  return results;
}

}  // namespace tandem::importers::paddle_import
