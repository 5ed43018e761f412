#include "distributed/partitioner/factors.h"

#include <algorithm>
#include <string_view>
#include <tuple>
#include <utility>

namespace tandem::partitioner {
namespace {

ShardingRule Identity(const Shape& shape) {
  ShardingRule rule;
  rule.operands = rule.results = {rule.AddFactors(shape)};
  return rule;
}

// Checks one tensor's factors, and adds them to the rule.
void AddTensor(Rule& rule, ShardingRule::TensorFactors dims, const Shape& shape) {
  Require(dims.size() == shape.size(), "it has ", dims.size(), " dimensions for the shape ", shape);
  std::vector<int> seen;
  for (size_t dim = 0; dim < dims.size(); ++dim) {
    Shape sizes;
    for (const int factor : dims[dim]) {
      Require(factor >= 0 && factor < std::ssize(rule.factors), "it has no factor ", factor);
      sizes.push_back(rule.factors[factor].size);
      // A diagonal cannot be split, as an axis appears once in a sharding.
      if (std::ranges::count(seen, factor) > 0) rule.factors[factor].kind = FactorKind::kWhole;
      seen.push_back(factor);
    }
    const auto is_whole = [&](int factor) { return rule.factors[factor].kind == FactorKind::kWhole; };
    Require(std::ranges::all_of(dims[dim], is_whole) || ElementCount(sizes) == shape[dim], "factors of sizes ", sizes,
            " do not make dimension ", dim, " of the shape ", shape);
    if (dims[dim].size() > 1) {
      // Factors of size 1 would only stand in the way of an uneven split.
      const auto is_unit = [&](int factor) { return rule.factors[factor].size == 1; };
      for (const int factor : dims[dim]) {
        if (!is_unit(factor)) continue;
        rule.factors[factor].kind = FactorKind::kWhole;
        rule.factors[factor].dropped = true;
      }
      std::erase_if(dims[dim], is_unit);
    }
    for (const int factor : dims[dim]) rule.factors[factor].exact |= dims[dim].size() > 1;
  }
  rule.tensors.push_back(std::move(dims));
}

Rule Check(const ShardingRule& given, const Graph& graph, const Node& node) {
  Require(given.operands.size() == node.operands().size() && given.results.size() == node.results().size(), "it has ",
          given.operands.size(), " operands and ", given.results.size(), " results");
  Require(given.factor_kinds.size() == given.factor_sizes.size(), "it needs a size and a kind for each factor");
  Rule rule{{}, {}, given.linear, ParseReduction(given.reduction), false, given.positional};
  for (size_t i = 0; i < given.factor_sizes.size(); ++i) {
    rule.factors.push_back({given.factor_sizes[i], given.factor_kinds[i]});
  }
  for (const auto* tensors : {&given.operands, &given.results}) {
    for (const auto& dims : *tensors) AddTensor(rule, dims, graph.data[node.data[rule.tensors.size()]].type.shape);
  }
  for (const std::vector<int>& set : rule.linear) {
    for (const int operand : set) Require(operand >= 0 && operand < node.operand_count, "it has no operand ", operand);
  }
  // A factor that passes through to no result, such as a broadcast one, is read whole by every rank.
  std::vector<bool> reaches_result(rule.factors.size());
  for (const auto& dims : given.results) {
    for (const std::vector<int>& factors : dims) {
      for (const int factor : factors) reaches_result[factor] = true;
    }
  }
  for (size_t i = 0; i < rule.factors.size(); ++i) {
    FactorKind& kind = rule.factors[i].kind;
    if (kind == FactorKind::kPassThrough && !reaches_result[i]) kind = FactorKind::kWhole;
    rule.reduces |= kind == FactorKind::kReduction;
  }
  return rule;
}

// Appends bytes that are equal only for equal attributes. Tensors and programs count by their address.
void AppendKey(std::string& key, const TdmAttr& attr) {
  key += static_cast<char>(attr.kind);
  switch (attr.kind) {
    case TDM_ATTR_STRING:
      AppendBytes(key, attr.count);
      key.append(attr.as.string, attr.count);
      break;
    case TDM_ATTR_LIST:
    case TDM_ATTR_SHARDING:
      AppendBytes(key, attr.count);
      for (int64_t i = 0; i < attr.count; ++i) AppendKey(key, attr.as.items[i]);
      break;
    case TDM_ATTR_DICT:
      AppendBytes(key, attr.count);
      for (int64_t i = 0; i < attr.count; ++i)
        AppendKey((key += attr.as.entries[i].name) += '\0', attr.as.entries[i].value);
      break;
    default:
      AppendBytes(key, attr.as);
  }
}

bool IsBookkeeping(std::string_view attribute) {
  constexpr std::string_view kNames[] = {"loc", "scope", "role", "forward", "name", "impl_type", "impl_idx", "reason"};
  return std::ranges::find(kNames, attribute) != std::end(kNames);
}

// The support that a factor has among an op's tensors.
struct Claim {
  int factor;
  bool whole = false;
  int votes = 0;
  int64_t elements = 0;

  void Vote(int64_t tensor_elements) {
    ++votes;
    elements = std::max(elements, tensor_elements);
  }
  bool operator<(const Claim& other) const {
    return std::tie(other.whole, other.votes, other.elements, factor) < std::tie(whole, votes, elements, other.factor);
  }
};

class Assigner {
 public:
  Assigner(const Rule& rule, const Graph& graph, const Node& node, const Topology& topology)
      : rule_(rule), graph_(graph), node_(node), topology_(topology) {
    result_.axes.resize(rule.factors.size());
  }

  Assignment Run(AxisSet allowed, WholeFactors whole) && {
    std::vector<Claim> claims = CollectAxes();
    std::ranges::sort(claims, std::less());
    AxisSet taken = 0;
    for (const Claim& claim : claims) {
      AxisList& axes = result_.axes[claim.factor];
      const Rule::Factor& factor = rule_.factors[claim.factor];
      if (claim.whole && (whole == WholeFactors::kKeep || factor.dropped)) axes.clear();
      const AxisSet closed = whole == WholeFactors::kShare ? taken & ~SharableAxes(claim.factor) : taken;
      size_t kept = 0;
      for (int64_t parts = 1; kept < axes.size(); ++kept) {
        parts *= topology_.Size(axes[kept]);
        result_.contested |= (closed & Bit(axes[kept])) != 0;
        if ((allowed & ~closed & Bit(axes[kept])) == 0 || (factor.exact && factor.size % parts != 0)) break;
      }
      axes.resize(kept);
      result_.shared |= taken & SetOf(axes);
      taken |= SetOf(axes);
      if (!axes.empty()) split_factors_.push_back(claim.factor);
    }
    while (ClearStrandedFactors()) {
    }
    for (const Claim& claim : claims) result_.splits_whole |= claim.whole && !result_.axes[claim.factor].empty();
    if (topology_.pipeline().micro_batches > 1) AssignMicro();
    return std::move(result_);
  }

 private:
  const Datum& tensor(size_t index) const { return graph_.data[node_.data[index]]; }
  bool IsFullySplit(int factor) const { return topology_.Size(result_.axes[factor]) == rule_.factors[factor].size; }

  // Of the axes that have been given out, those that `factor` may have too.
  AxisSet SharableAxes(int factor) const {
    AxisSet axes = ~AxisSet{0};
    for (const int other : split_factors_) {
      const auto has_both = [&](const auto& dims) { return HasFactor(dims, factor) && HasFactor(dims, other); };
      if (rule_.factors[other].kind != FactorKind::kWhole || std::ranges::any_of(rule_.tensors, has_both)) {
        axes &= ~SetOf(result_.axes[other]);
      }
    }
    return axes;
  }

  std::vector<Claim> NoClaims() const {
    std::vector<Claim> claims;
    claims.reserve(rule_.factors.size());
    for (const Rule::Factor& factor : rule_.factors) {
      claims.push_back({static_cast<int>(claims.size()), factor.kind == FactorKind::kWhole});
    }
    return claims;
  }

  std::vector<Claim> CollectAxes() {
    std::vector<Claim> claims = NoClaims();
    for (size_t index = 0; index < rule_.tensors.size(); ++index) {
      const Datum& datum = tensor(index);
      for (size_t dim = 0; dim < datum.layout->dims.size(); ++dim) {
        const std::vector<int>& factors = rule_.tensors[index][dim];
        std::string_view rest = datum.layout->dims[dim];
        for (size_t i = 0; i < factors.size() && !rest.empty(); ++i) {
          // In a compound dimension a factor takes the axes that divide it, and the next follows once it is used up.
          size_t count = factors.size() == 1 ? rest.size() : 0;
          int64_t left = rule_.factors[factors[i]].size;
          while (count < rest.size() && left % topology_.Size(rest[count]) == 0) left /= topology_.Size(rest[count++]);
          if (count > 0) Propose(claims[factors[i]], rest.substr(0, count), datum.type.elements());
          rest = left == 1 ? rest.substr(count) : std::string_view();
        }
      }
    }
    return claims;
  }

  void Propose(Claim& claim, std::string_view axes, int64_t elements) {
    AxisList& best = result_.axes[claim.factor];
    if (axes.starts_with(best) || (!best.starts_with(axes) && elements > claim.elements)) best = axes;
    claim.Vote(elements);
  }

  // A minor factor splits only once those before it are split fully. Returns whether anything changed.
  bool ClearStrandedFactors() {
    bool changed = false;
    for (const auto& dims : rule_.tensors) {
      for (const std::vector<int>& factors : dims) {
        for (size_t i = 1; i < factors.size(); ++i) {
          if (result_.axes[factors[i]].empty() || IsFullySplit(factors[i - 1])) continue;
          result_.axes[factors[i]].clear();
          changed = true;
        }
      }
    }
    return changed;
  }

  // In a compound dimension, the only factor that a further axis could split.
  int NextToSplit(const std::vector<int>& factors) const {
    for (const int factor : factors) {
      if (!IsFullySplit(factor)) return factor;
    }
    return factors.back();
  }

  bool CanTakeMicro(int index) const {
    const Rule::Factor& factor = rule_.factors[index];
    if (factor.kind == FactorKind::kWhole) return false;
    if (!factor.exact) return true;
    for (const auto& dims : rule_.tensors) {
      for (const std::vector<int>& factors : dims) {
        if (std::ranges::count(factors, index) > 0 && NextToSplit(factors) != index) return false;
      }
    }
    return factor.size % (topology_.Size(result_.axes[index]) * topology_.Size(kMicroAxis)) == 0;
  }

  void AssignMicro() {
    std::vector<Claim> claims = NoClaims();
    for (size_t index = 0; index < rule_.tensors.size(); ++index) {
      const int dim = tensor(index).layout->micro_dim;
      if (dim < 0 || rule_.tensors[index][dim].empty()) continue;
      claims[NextToSplit(rule_.tensors[index][dim])].Vote(tensor(index).type.elements());
    }
    std::erase_if(claims, [&](const Claim& claim) { return claim.votes == 0 || !CanTakeMicro(claim.factor); });
    if (!claims.empty()) result_.micro_factor = std::ranges::min(claims, std::less()).factor;
  }

  const Rule& rule_;
  const Graph& graph_;
  const Node& node_;
  const Topology& topology_;
  Assignment result_;
  std::vector<int> split_factors_;
};

}  // namespace

bool HasFactor(const ShardingRule::TensorFactors& dims, int factor) {
  return std::ranges::any_of(dims,
                             [&](const std::vector<int>& factors) { return std::ranges::count(factors, factor); });
}

const Rule* RuleBook::Find(const Graph& graph, const Node& node) {
  if (node.kind == Node::Kind::kInput || node.kind == Node::Kind::kOutput) return nullptr;
  key_ = node.op.name();
  key_ += '\0';
  AppendBytes(key_, node.operand_count, node.data.size());
  for (const int id : node.data) AppendBytes(key_, &graph.data[id].type);
  const TdmAttrs* attrs = Api().op_attrs(node.op.c());
  for (int32_t i = 0, count = Api().attrs_count(attrs); i < count; ++i) {
    const TdmNamedAttr attr = Api().attrs_at(attrs, i);
    if (!IsBookkeeping(attr.name)) AppendKey((key_ += attr.name) += '\0', attr.value);
  }
  const auto [entry, is_new] = rules_.try_emplace(key_);
  if (is_new) {
    try {
      const std::optional<ShardingRule> given =
          node.kind == Node::Kind::kCompute ? FindShardingRule(node.op) : Identity(graph.data[node.data[0]].type.shape);
      if (given) entry->second = Check(*given, graph, node);
    } catch (const Error& error) {
      Fail(error.code(), "the sharding rule of ", node.op, ": ", error.what());
    }
  }
  return entry->second ? &*entry->second : nullptr;
}

void MakeKey(std::string& key, const Rule& rule, const Graph& graph, const Node& node) {
  key.clear();
  AppendBytes(key, &rule, node.mesh);
  for (const int id : node.data) AppendBytes(key, graph.data[id].layout);
}

Assignment Assign(const Rule& rule, const Graph& graph, const Node& node, const Topology& topology, AxisSet allowed,
                  WholeFactors whole) {
  if (std::ranges::none_of(node.data, [&](int id) { return graph.data[id].layout->is_split(); })) return {};
  return Assigner(rule, graph, node, topology).Run(allowed, whole);
}

Layout Project(const Rule& rule, const Assignment& assignment, int tensor, int mesh) {
  const auto& dims = rule.tensors[tensor];
  Layout layout = Layout::Replicated(mesh, dims.size());
  if (assignment.axes.empty()) return layout;
  for (int dim = 0; dim < std::ssize(dims); ++dim) {
    for (const int factor : dims[dim]) {
      layout.dims[dim] += assignment.axes[factor];
      if (factor == assignment.micro_factor) layout.micro_dim = dim;
    }
  }
  return layout;
}

}  // namespace tandem::partitioner
