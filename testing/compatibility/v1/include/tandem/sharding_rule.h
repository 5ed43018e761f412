// An op's sharding rule: einsum notation, in which a dimension may be a product of factors.
#ifndef TANDEM_SHARDING_RULE_H_
#define TANDEM_SHARDING_RULE_H_

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tandem/ir.h"
#include "tandem/plugin.h"

namespace tandem {

enum class FactorKind : int32_t {
  // May be split; every result has it.
  kPassThrough,
  // May be split, which leaves the results that lack it partial.
  kReduction,
  // May not be split while the op runs.
  kWhole,
};

// matmul is [b,i,k],[b,k,j] -> [b,i,j], where k is a reduction:
//
//   ShardingRule rule;
//   const int b = rule.AddFactor(8), i = rule.AddFactor(4), j = rule.AddFactor(2);
//   const int k = rule.AddFactor(16, FactorKind::kReduction);
//   rule.operands = {{{b}, {i}, {k}}, {{b}, {k}, {j}}};
//   rule.results = {{{b}, {i}, {j}}};
//   rule.linear = {{0}, {1}};
//
// Each rank runs the same op on its shards, which may be uneven or empty. An attribute called `shape` is taken to be
// the shape of result 0, and becomes the shard's.
struct ShardingRule {
  // Per dimension, its factors, major first. A dimension with none is never split.
  using TensorFactors = std::vector<std::vector<int>>;

  Shape factor_sizes;
  std::vector<FactorKind> factor_kinds;
  std::vector<TensorFactors> operands;
  std::vector<TensorFactors> results;
  // What is pending after a reduction factor was split: "sum", "max" or "min".
  std::string reduction = "sum";
  // Sets of operands in which the op is linear. If all of one set are partial sums over an axis, and the other
  // operands are replicated over it, all results are partial sums. add has {{0, 1}}; mul has {{0}, {1}}.
  std::vector<std::vector<int>> linear;
  // Whether elements depend on their position in the whole of result 0. The per-rank op then gets the attributes
  // `global_shape` and `offsets`.
  bool positional = false;

  int AddFactor(int64_t size, FactorKind kind = FactorKind::kPassThrough) {
    factor_sizes.push_back(size);
    factor_kinds.push_back(kind);
    return static_cast<int>(factor_sizes.size()) - 1;
  }
  // A new factor for each dimension.
  TensorFactors AddFactors(const Shape& shape, FactorKind kind = FactorKind::kPassThrough) {
    TensorFactors factors;
    for (const int64_t size : shape) factors.push_back({AddFactor(size, kind)});
    return factors;
  }

  // In C, the rule is a dictionary of the fields above.
  Attr ToAttr() const {
    std::vector<int> kinds;
    kinds.reserve(factor_kinds.size());
    for (const FactorKind kind : factor_kinds) kinds.push_back(static_cast<int>(kind));
    return Attrs{{"factor_sizes", factor_sizes}, {"factor_kinds", kinds},  {"operands", operands},
                 {"results", results},           {"reduction", reduction}, {"linear", linear},
                 {"positional", positional}};
  }
  static ShardingRule FromAttr(const Attr& attr) {
    const Attrs fields = attr.AsDict();
    ShardingRule rule;
    rule.factor_sizes = fields.get<Shape>("factor_sizes");
    for (const int kind : fields.get<std::vector<int>>("factor_kinds")) {
      rule.factor_kinds.push_back(static_cast<FactorKind>(kind));
    }
    rule.operands = fields.get<std::vector<TensorFactors>>("operands");
    rule.results = fields.get<std::vector<TensorFactors>>("results");
    rule.reduction = fields.get<std::string>("reduction", "sum");
    rule.linear = fields.get<std::vector<std::vector<int>>>("linear", {});
    rule.positional = fields.get<bool>("positional", false);
    return rule;
  }
};

// Every dimension is known when `describe` is called. An op without a rule is decomposed before partitioning if it can
// be, and otherwise runs on replicated operands.
inline void AddShardingRule(Registrar& registrar, const std::string& op_name,
                            std::function<ShardingRule(Op)> describe) {
  using Body = decltype(describe);
  registrar.Add(
      TDM_INTERFACE_SHARDING_RULE, op_name,
      TdmShardingRule{TDM_END_OF(TdmShardingRule, describe), registrar.Keep(std::move(describe)),
                      [](void* data, TdmOp* op, TdmAttr* rule) {
                        return CatchErrors([&] { *rule = (*static_cast<Body*>(data))(Op(op)).ToAttr().Detach(); });
                      }});
}

inline std::optional<ShardingRule> FindShardingRule(Op op) {
  const auto* entry = FindEntry<TdmShardingRule>(TDM_INTERFACE_SHARDING_RULE, op.name());
  if (entry == nullptr) return std::nullopt;
  TdmAttr rule{};
  ThrowIfError(entry->describe(entry->data, op.c(), &rule));
  return ShardingRule::FromAttr(Attr::Adopt(rule));
}

}  // namespace tandem

#endif  // TANDEM_SHARDING_RULE_H_
