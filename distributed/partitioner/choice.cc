#include "distributed/partitioner/choice.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>

#include "distributed/partitioner/factors.h"

namespace tandem::partitioner {
namespace {

// Partial sums that pass through an op.
struct Carry {
  AxisSet axes = 0;
  const std::vector<int>* operands = nullptr;
  // Whether it takes one of the op's own implementations, as the rule does not allow it.
  bool beyond_rule = false;
};

class Chooser {
 public:
  Chooser(const Graph& graph, const Topology& topology, const Catalog& catalog)
      : graph_(graph), topology_(topology), catalog_(catalog), partial_sums_(graph.data.size()) {}

  std::vector<Choice> Run() {
    const int count = static_cast<int>(graph_.nodes.size());
    std::vector<Choice> choices(count);
    carries_.resize(count);
    // Carry as far as possible, and then take back from the end what led to nothing.
    for (int id = 0; id < count; ++id) {
      const Node& node = graph_.nodes[id];
      const Rule* rule = node.kind == Node::Kind::kCompute ? book_.Find(graph_, node) : nullptr;
      if (rule != nullptr) carries_[id] = FindCarry(node, *rule);
      choices[id] = Choose(node, rule, carries_[id]);
      for (size_t i = node.operand_count; i < node.data.size(); ++i) {
        const Datum& result = graph_.data[node.data[i]];
        const Layout& layout = result.annotated ? *result.layout : *choices[id].layouts[i];
        if (layout.reduction == Reduction::kSum) partial_sums_[node.data[i]] = layout.partial & ~Bit(kMicroAxis);
      }
    }
    for (int id = count - 1; id >= 0; --id) {
      const Node& node = graph_.nodes[id];
      Carry& carry = carries_[id];
      if (carry.axes == 0) continue;
      const AxisSet kept = carry.axes & WorthCarrying(node, carry);
      if (kept == carry.axes) continue;
      carry.axes = kept;
      choices[id] = Choose(node, book_.Find(graph_, node), carry);
    }
    return choices;
  }

 private:
  const Datum& tensor(const Node& node, int index) const { return graph_.data[node.data[index]]; }

  AxisSet CarriedAxes(const Node& node, const std::vector<int>& linear) const {
    AxisSet axes = linear.empty() ? 0 : topology_.axes(node.mesh);
    // With a second user, the sum would be reduced twice.
    for (const int i : linear) axes &= tensor(node, i).users.size() == 1 ? partial_sums_[node.data[i]] : 0;
    for (int i = 0; axes != 0 && i < node.operand_count; ++i) {
      if (std::ranges::count(linear, i) > 0) continue;
      const bool also_linear = std::ranges::any_of(linear, [&](int j) { return node.data[j] == node.data[i]; });
      axes &= also_linear ? 0 : ~tensor(node, i).layout->split_axes();
    }
    return axes;
  }

  Carry FindCarry(const Node& node, const Rule& rule) const {
    Carry best;
    if (rule.reduction != Reduction::kSum) return best;
    for (const std::vector<int>& linear : rule.linear) {
      const AxisSet axes = CarriedAxes(node, linear);
      if (std::popcount(axes) > std::popcount(best.axes)) best = {axes, &linear};
    }
    if (best.axes != 0 || node.operand_count == 0 || partial_sums_[node.data[0]] == 0) return best;
    if ((catalog_.Offers(node.op.name()) >> TDM_OFFER_PARTIAL & 1) == 0) return best;
    return {CarriedAxes(node, first_operand_), &first_operand_, true};
  }

  AxisSet WorthCarrying(const Node& node, const Carry& carry) const {
    const std::vector<int>& linear = *carry.operands;
    if (std::ranges::any_of(linear, [&](int i) { return node.data[i] != node.data[linear[0]]; })) return carry.axes;
    int64_t result_bytes = 0;
    for (const int result : node.results()) result_bytes += graph_.data[result].type.bytes();
    if (result_bytes < tensor(node, linear[0]).type.bytes()) return carry.axes;
    AxisSet wanted = carry.axes;
    for (const int result : node.results()) wanted &= WantedPartial(result);
    return wanted;
  }

  // The axes over which a value is annotated as partial, or its only user carries it.
  AxisSet WantedPartial(int result) const {
    const Datum& datum = graph_.data[result];
    if (datum.annotated) return datum.layout->partial;
    if (datum.users.size() != 1) return 0;
    const Carry& next = carries_[datum.users[0]];
    const Node& user = graph_.nodes[datum.users[0]];
    const auto is_result = [&](int i) { return user.data[i] == result; };
    return next.axes != 0 && std::ranges::any_of(*next.operands, is_result) ? next.axes : 0;
  }

  Layouts LayoutsFor(const Node& node, const Rule& rule, const Assignment& assignment, const Carry& carry,
                     bool reduce_whole) const {
    Layouts layouts;
    for (int i = 0; i < std::ssize(node.data); ++i) {
      Layout layout = Project(rule, assignment, i, node.mesh);
      const bool is_result = i >= node.operand_count;
      if (carry.axes != 0 && (is_result || std::ranges::count(*carry.operands, i) > 0)) layout.partial = carry.axes;
      for (int factor = 0; is_result && factor < std::ssize(assignment.axes); ++factor) {
        const FactorKind kind = rule.factors[factor].kind;
        const bool reduces = kind == FactorKind::kReduction || (kind == FactorKind::kWhole && reduce_whole);
        if (!reduces || HasFactor(rule.tensors[i], factor)) continue;
        layout.partial |= SetOf(assignment.axes[factor]) | (factor == assignment.micro_factor ? Bit(kMicroAxis) : 0);
        layout.reduction = rule.reduction;
      }
      // Over an axis that also splits the result, the implementation completes the reduction itself.
      layout.partial &= ~(assignment.shared & layout.split_axes());
      layouts.push_back(topology_.Share(layout));
    }
    return layouts;
  }

  std::optional<Choice> Try(const Node& node, Layouts layouts, int offer) const {
    const std::optional<ImplementationId> id = catalog_.Choose(graph_, node, layouts, topology_, offer);
    if (!id) return std::nullopt;
    return Choice{std::move(layouts), *id};
  }

  // An op that updates several variables, as an optimizer does, is split no further than they are. Gathering one
  // gradient is cheaper than gathering each of them.
  AxisSet UsableAxes(const Node& node, const Rule& rule) const {
    int variables = 0;
    AxisSet axes = 0;
    for (const int result : node.results()) {
      for (const int user : graph_.data[result].users) {
        if (graph_.nodes[user].kind != Node::Kind::kAssign) continue;
        ++variables;
        axes |= tensor(graph_.nodes[user], 1).layout->split_axes();
      }
    }
    return topology_.axes(node.mesh) & (variables > 1 && !rule.reduces ? axes : ~AxisSet{0});
  }

  std::optional<Choice> ChooseSplittingWhole(const Node& node, const Rule& rule, AxisSet axes) const {
    const Assignment bold = Assign(rule, graph_, node, topology_, axes, WholeFactors::kSplit);
    if (!bold.splits_whole) return std::nullopt;
    for (const int offer : {TDM_OFFER_SPLIT_WHOLE, TDM_OFFER_REDUCE_WHOLE}) {
      if (offer == TDM_OFFER_REDUCE_WHOLE && rule.reduction != Reduction::kSum) break;
      if (auto choice = Try(node, LayoutsFor(node, rule, bold, {}, offer == TDM_OFFER_REDUCE_WHOLE), offer)) {
        return choice;
      }
    }
    const Assignment sharing = Assign(rule, graph_, node, topology_, axes, WholeFactors::kShare);
    if (sharing.shared == 0) return std::nullopt;
    return Try(node, LayoutsFor(node, rule, sharing, {}, false), TDM_OFFER_SPLIT_WHOLE);
  }

  // `carry` is cleared if no implementation takes it.
  std::optional<Choice> ChooseByRule(const Node& node, const Rule& rule, AxisSet axes, Carry& carry) const {
    if (catalog_.SplitsWhole(node.op.name()) && !(carry.beyond_rule && carry.axes != 0)) {
      if (auto choice = ChooseSplittingWhole(node, rule, axes & ~carry.axes)) {
        carry.axes = 0;
        return choice;
      }
    }
    if (carry.axes != 0) {
      const Assignment assignment = Assign(rule, graph_, node, topology_, axes & ~carry.axes, WholeFactors::kKeep);
      const int offer = carry.beyond_rule ? TDM_OFFER_PARTIAL : TDM_OFFER_RULE;
      if (auto choice = Try(node, LayoutsFor(node, rule, assignment, carry, false), offer)) return choice;
      carry.axes = 0;
    }
    const Assignment assignment = Assign(rule, graph_, node, topology_, axes, WholeFactors::kKeep);
    return Try(node, LayoutsFor(node, rule, assignment, carry, false), TDM_OFFER_RULE);
  }

  // Ops that are alike are decided once.
  std::optional<Choice> Recall(const Node& node, const Rule& rule, Carry& carry) {
    const AxisSet axes = UsableAxes(node, rule);
    MakeKey(key_, rule, graph_, node);
    AppendBytes(key_, axes, carry.axes, carry.operands);
    const auto [entry, is_new] = decided_.try_emplace(key_);
    auto& [choice, carried] = entry->second;
    if (is_new) {
      choice = ChooseByRule(node, rule, axes, carry);
      carried = carry.axes;
    }
    carry.axes = carried;
    return choice;
  }

  std::optional<Choice> ChooseWithoutRule(const Node& node) const {
    Layouts replicated;
    Layouts completed;
    bool is_split = false;
    for (const int id : node.data) {
      const Layout& layout = *graph_.data[id].layout;
      replicated.push_back(topology_.Share(Layout::Replicated(node.mesh, layout.dims.size())));
      completed.push_back(layout.mesh == node.mesh ? topology_.Share({node.mesh, layout.dims}) : replicated.back());
      is_split |= completed.back()->is_split();
    }
    if (is_split && catalog_.SplitsWhole(node.op.name())) {
      if (auto choice = Try(node, std::move(completed), TDM_OFFER_SPLIT_WHOLE)) return choice;
    }
    return Try(node, std::move(replicated), TDM_OFFER_RULE);
  }

  Choice Choose(const Node& node, const Rule* rule, Carry& carry) {
    switch (node.kind) {
      case Node::Kind::kInput: {
        // The feed is one tensor, from which micro-batches are cut.
        Layout layout = *tensor(node, 0).layout;
        layout.micro_dim = -1;
        return {{topology_.Share(layout)}};
      }
      case Node::Kind::kOutput:
        return {};
      case Node::Kind::kRead:
        return {{tensor(node, 0).layout, tensor(node, 0).layout}};
      case Node::Kind::kAssign:
        return {{tensor(node, 1).layout, tensor(node, 1).layout}};
      case Node::Kind::kReshard:
        return {{tensor(node, 1).layout, tensor(node, 1).layout}, {"reshard", 0}};
      case Node::Kind::kCompute:
        break;
    }
    std::optional<Choice> choice = rule == nullptr ? ChooseWithoutRule(node) : Recall(node, *rule, carry);
    if (!choice) Fail(Code::kInternal, "no distributed implementation fits ", node.op);
    return std::move(*choice);
  }

  const Graph& graph_;
  const Topology& topology_;
  const Catalog& catalog_;
  const std::vector<int> first_operand_ = {0};
  RuleBook book_;
  std::string key_;
  std::unordered_map<std::string, std::pair<std::optional<Choice>, AxisSet>> decided_;
  // By datum: the axes over which it could reach its users as a partial sum.
  std::vector<AxisSet> partial_sums_;
  std::vector<Carry> carries_;
};

}  // namespace

std::vector<Choice> ChooseImplementations(const Graph& graph, const Topology& topology, const Catalog& catalog) {
  return Chooser(graph, topology, catalog).Run();
}

}  // namespace tandem::partitioner
