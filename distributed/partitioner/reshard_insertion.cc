// Puts `reshard` ops between producers and consumers that disagree.
#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "distributed/partitioner/choice.h"
#include "distributed/partitioner/moves.h"
#include "distributed/partitioner/steps.h"
#include "tandem/guards.h"

namespace tandem::partitioner {
namespace {

// One of the layouts in which a value is at hand.
struct Version {
  Layout layout;
  Value value;
};

class Inserter {
 public:
  Inserter(Program program, const Topology& topology, const Catalog& catalog)
      : graph_(program, topology), topology_(topology), versions_(graph_.data.size()) {
    graph_.AdoptMeshes(0);
    choices_ = ChooseImplementations(graph_, topology, catalog);
  }

  void Run() {
    for (int id = 0; id < std::ssize(graph_.nodes); ++id) {
      const Node& node = graph_.nodes[id];
      const Choice& choice = choices_[id];
      for (int i = 0; i < node.op.operand_count(); ++i) {
        const Layout& first = versions_[node.data[i]].front().layout;
        const Value value = choice.layouts.empty() ? Provide(node.data[i], Layout{first.mesh, first.dims}, node)
                                                   : Provide(node.data[i], choice.layouts[i], node);
        if (value != node.op.operand(i)) node.op.set_operand(i, value);
      }
      if (node.kind == Node::Kind::kCompute || node.kind == Node::Kind::kReshard) {
        node.op.set("impl_type", Name(choice.implementation.type));
        node.op.set("impl_idx", choice.implementation.index);
      }
      if (node.kind == Node::Kind::kReshard) node.op.set("how", ToString(How::kIdentity));
      for (int i = 0; i < node.op.result_count(); ++i) {
        Produce(node, node.results()[i], choice.layouts[node.operand_count + i]);
      }
    }
  }

 private:
  // Most ops share a few names.
  const Attr& Name(std::string_view type) {
    const auto found = std::ranges::find(names_, type, &std::pair<std::string_view, Attr>::first);
    return found == names_.end() ? names_.emplace_back(type, type).second : found->second;
  }

  // Adds the moves at the cursor. What is at hand is not made again.
  Value Apply(int id, Version from, const std::vector<Move>& moves, const std::string& reason) {
    std::vector<Version>& versions = versions_[id];
    for (const auto& [how, to] : moves) {
      if (const auto known = std::ranges::find(versions, to, &Version::layout); known != versions.end()) {
        from = *known;
        continue;
      }
      const Attrs attrs{{"how", ToString(how)}, {"reason", reason}, {"impl_type", Name("reshard")}, {"impl_idx", 0}};
      from = {to, graph_.program.CreateTyped("reshard", {from.value}, attrs, {graph_.data[id].type}).result()};
      from.value.set("shard", topology_.ToAttr(to));
      versions.push_back(from);
    }
    return from.value;
  }

  std::string Reason(int id, const Layout& from, const std::string& who, const Layout& to) const {
    return Str("%", versions_[id].front().value.name(), " is ", topology_.Describe(from), ", but ", who, " needs ",
               topology_.Describe(to));
  }

  static std::string Describe(Op op) {
    if (op.has("name") && op.result_count() == 0) return Str(op.name(), " '", op.get<std::string>("name"), "'");
    return op.result_count() == 0 ? std::string(op.name()) : Str(op.name(), " %", op.result().name());
  }

  // The value in the layout that `user` needs, made right before it from the version that takes least communication.
  Value Provide(int id, const Layout& wanted, const Node& user) {
    const std::vector<Version>& versions = versions_[id];
    if (const auto known = std::ranges::find(versions, wanted, &Version::layout); known != versions.end()) {
      return known->value;
    }
    const Version* best = nullptr;
    std::vector<Move> best_moves;
    int best_cost = 0;
    for (const Version& version : versions) {
      std::vector<Move> moves = PlanMoves(version.layout, wanted, graph_.data[id].type.shape, topology_);
      const int cost = static_cast<int>(std::ranges::count_if(moves, [](auto& move) { return move.how >= How::kJoin; }));
      if (best != nullptr && cost >= best_cost) continue;
      best = &version;
      best_moves = std::move(moves);
      best_cost = cost;
    }
    const InsertBefore cursor(user.op);
    return Apply(id, *best, best_moves, Reason(id, best->layout, Describe(user.op), wanted));
  }

  // The layout in which a partial result reaches its users: the one that its only user needs, else the completed one.
  Layout Destination(const Datum& datum, int id, const Layout& produced) const {
    if (datum.users.size() != 1 || choices_[datum.users[0]].layouts.empty()) return datum.layout;
    const Node& user = graph_.nodes[datum.users[0]];
    const Layout* wanted = nullptr;
    for (int i = 0; i < user.operand_count; ++i) {
      const Layout& layout = choices_[datum.users[0]].layouts[i];
      if (user.data[i] != id) continue;
      if (wanted != nullptr && *wanted != layout) return datum.layout;
      wanted = &layout;
    }
    if (wanted->mesh == produced.mesh) return *wanted;
    Layout destination = wanted->partial == 0 ? datum.layout : produced;
    destination.partial = wanted->reduction == produced.reduction ? produced.partial & wanted->partial : 0;
    return destination;
  }

  // Reduces a partial result right after its producer, and gives an annotated one the layout that was asked for.
  void Produce(const Node& node, int id, const Layout& produced) {
    const Datum& datum = graph_.data[id];
    versions_[id].push_back({produced, datum.value});
    if (produced != datum.layout) datum.value.set("shard", topology_.ToAttr(produced));
    const bool annotated = datum.value.has("annotated");
    if (annotated) datum.value.set("annotated", {});
    if (!annotated && (produced.partial == 0 || datum.users.empty())) return;
    Layout goal = annotated ? datum.layout : Destination(datum, id, produced);
    // Whoever needs micro-batches of a whole value cuts them later, each in its own turn.
    if (produced.micro_dim < 0 || goal.micro_dim < 0) goal.micro_dim = produced.micro_dim;
    if (goal == produced) return;

    const std::string who = annotated ? "its annotation" : Describe(graph_.nodes[datum.users[0]].op);
    const InsertAfter cursor(node.op);
    const Value result = Apply(id, {produced, datum.value}, PlanMoves(produced, goal, datum.type.shape, topology_),
                              Reason(id, produced, who, goal));
    versions_[id] = {{std::move(goal), result}};
    if (node.kind == Node::Kind::kCompute) {
      const std::string name = datum.value.name();
      datum.value.Named("");
      result.Named(name);
    }
  }

  Graph graph_;
  const Topology& topology_;
  std::vector<Choice> choices_;
  // By datum. The first bears its name.
  std::vector<std::vector<Version>> versions_;
  std::vector<std::pair<std::string_view, Attr>> names_;
};

}  // namespace

void MakeReshardsExplicit(const Module& module) {
  const Topology topology(module);
  const Catalog catalog;
  for (const Program program : module.programs()) Inserter(program, topology, catalog).Run();
  for (const Value variable : module.variables()) variable.set("annotated", {});
}

}  // namespace tandem::partitioner
