// Registering an op's type rule, gradient and decomposition, and applying registered ones.
// Its kernels and sharding rule are in tandem/kernel.h and tandem/sharding_rule.h.
// docs/writing-an-op.md walks through one.
#ifndef TANDEM_OP_DEFINITION_H_
#define TANDEM_OP_DEFINITION_H_

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "tandem/guards.h"
#include "tandem/ir.h"
#include "tandem/plugin.h"

namespace tandem {

using Types = std::vector<Type>;

// Checks an op's operands and attributes, and gives its result types. Dimensions may be kUnknownDim. The core adds the
// op and its location to any error.
using TypeRule = std::function<Types(Op)>;
// See TdmOpDefinition::resolve.
using ShapeResolver = std::function<Types(Op, const std::vector<Tensor>& operands, const TdmConnection*)>;

// `flags` are TDM_OP_... bits. Ops from outside Tandem take a namespace, as in "acme.swish".
inline void AddOp(Registrar& registrar, const std::string& name, const std::string& summary, TypeRule infer,
                  uint32_t flags = 0, ShapeResolver resolve = nullptr) {
  using Rules = std::pair<TypeRule, ShapeResolver>;
  TdmOpDefinition entry{TDM_END_OF(TdmOpDefinition, resolve), nullptr, registrar.Keep(summary)->c_str(), flags, {}, {}};
  entry.infer = [](void* data, TdmOp* op, TdmTypeSink* sink) {
    return CatchErrors([&] {
      for (const Type& type : static_cast<Rules*>(data)->first(Op(op))) sink->append(sink, type.c());
    });
  };
  if (resolve) {
    entry.resolve = [](void* data, TdmOp* op, TdmAttr operands, const TdmConnection* connection, TdmTypeSink* sink) {
      return CatchErrors([&] {
        const auto tensors = Attr::FromC(operands).As<std::vector<Tensor>>();
        for (const Type& type : static_cast<Rules*>(data)->second(Op(op), tensors, connection)) {
          sink->append(sink, type.c());
        }
      });
    };
  }
  entry.data = registrar.Keep(Rules(std::move(infer), std::move(resolve)));
  registrar.Add(TDM_INTERFACE_OP, name, entry);
}

inline void RequireOperands(Op op, int count) {
  Require(op.operand_count() == count, "expected ", count, " operands, but got ", op.operand_count());
}

struct GradientRequest {
  Op op;
  // One per result; null stands for zeros. At least one is not null.
  Values result_gradients;
  // One per operand: whether anything wants its gradient.
  std::vector<bool> needed;
};

// Builds ops at the cursor, and gives a gradient for each operand, of that operand's type. Null stands for zeros, and
// so do missing trailing entries. Every dimension is known.
using GradientRule = std::function<Values(const GradientRequest&)>;

inline void AddGradient(Registrar& registrar, const std::string& op_name, GradientRule rule) {
  const auto build = [](void* data, TdmOp* raw, TdmValue* const* incoming, const uint8_t* needed, TdmValue** outgoing) {
    return CatchErrors([&] {
      const Op op(raw);
      GradientRequest request{op, {}, std::vector<bool>(needed, needed + op.operand_count())};
      for (int i = 0; i < op.result_count(); ++i) request.result_gradients.emplace_back(incoming[i]);
      Values gradients = (*static_cast<GradientRule*>(data))(request);
      Require(gradients.size() <= request.needed.size(), "the gradient of ", op.name(), " gave too many values");
      gradients.resize(request.needed.size());
      for (size_t i = 0; i < gradients.size(); ++i) outgoing[i] = gradients[i].c_or_null();
    });
  };
  registrar.Add(TDM_INTERFACE_GRADIENT, op_name,
                TdmGradient{TDM_END_OF(TdmGradient, build), registrar.Keep(std::move(rule)), build});
}

// Builds simpler ops at the cursor, and gives a replacement for each result. Every dimension is known.
using DecompositionRule = std::function<Values(Op)>;

inline void AddDecomposition(Registrar& registrar, const std::string& op_name, DecompositionRule rule) {
  const auto build = [](void* data, TdmOp* raw, TdmValue** results) {
    return CatchErrors([&] {
      const Op op(raw);
      const Values values = (*static_cast<DecompositionRule*>(data))(op);
      Require(static_cast<int>(values.size()) == op.result_count(), "the decomposition of ", op.name(), " gave ",
              values.size(), " values for ", op.result_count(), " results");
      for (size_t i = 0; i < values.size(); ++i) results[i] = values[i].c();
    });
  };
  registrar.Add(TDM_INTERFACE_DECOMPOSITION, op_name,
                TdmDecomposition{TDM_END_OF(TdmDecomposition, build), registrar.Keep(std::move(rule)), build});
}

// Replaces each op for which `wanted` holds by its decomposition, if it has one, and goes on into the ops that come of
// it. `wanted` is asked only about ops that have a decomposition.
inline void DecomposeWhere(Program program, const std::function<bool(Op)>& wanted) {
  constexpr size_t kMaxDepth = 64;
  std::vector<Op> ends;  // For each decomposition that is being walked, the op that follows it.
  Op previous;
  for (Op op = program.first(); op; op = previous ? previous.next() : program.first()) {
    while (!ends.empty() && ends.back() == op) ends.pop_back();
    const auto* rule = FindEntry<TdmDecomposition>(TDM_INTERFACE_DECOMPOSITION, op.name());
    if (rule == nullptr || !wanted(op)) {
      previous = op;
      continue;
    }
    if (ends.size() >= kMaxDepth) Fail(Code::kInvalidArgument, "the decomposition of ", op, " does not end");
    ends.push_back(op.next());
    std::vector<TdmValue*> results(op.result_count());
    const InsertBefore cursor(op);
    ThrowIfError(rule->build(rule->data, op.c(), results.data()));
    op.ReplaceWith(Values(results.begin(), results.end()));
  }
}

}  // namespace tandem

#endif  // TANDEM_OP_DEFINITION_H_
