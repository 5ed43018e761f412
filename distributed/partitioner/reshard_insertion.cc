// Puts `reshard` ops between producers and consumers that disagree.
#include <algorithm>
#include <map>
#include <string>
#include <tuple>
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
  const SharedLayout* layout;
  Value value;
};

class Inserter {
 public:
  Inserter(Program program, const Topology& topology, const Catalog& catalog)
      : graph_(program, topology), topology_(topology), versions_(graph_.data.size()) {
    graph_.AdoptMeshes();
    choices_ = ChooseImplementations(graph_, topology, catalog);
  }

  void Run() {
    for (int id = 0; id < std::ssize(graph_.nodes); ++id) {
      const Node& node = graph_.nodes[id];
      const Choice& choice = choices_[id];
      for (int i = 0; i < node.op.operand_count(); ++i) {
        const int operand = node.data[i];
        const Value value = Provide(operand, choice.layouts.empty() ? Settled(operand) : choice.layouts[i], node);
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
    const auto found = names_.find(type);
    return found == names_.end() ? names_.emplace(type, type).first->second : found->second;
  }

  // As it was produced, but reduced and with its micro-batches joined.
  const SharedLayout* Settled(int id) const {
    const Layout& layout = *versions_[id].front().layout;
    return topology_.Share({layout.mesh, layout.dims});
  }

  const std::vector<Move>& Plan(int id, const SharedLayout* from, const SharedLayout* to) {
    const Type& type = graph_.data[id].type;
    const auto [entry, is_new] = plans_.try_emplace({from, to, &type});
    if (is_new) entry->second = PlanMoves(*from, *to, type.shape, topology_);
    return entry->second;
  }

  // Adds the moves at the cursor, for `who`. What is at hand is not made again.
  Value Reshard(int id, Version from, const SharedLayout* goal, const std::string& who) {
    auto& versions = versions_[id];
    const Attr reason =
        Str("%", versions.front().value.name(), " is ", from.layout->text, ", but ", who, " needs ", goal->text);
    for (const auto& [how, to] : Plan(id, from.layout, goal)) {
      if (const auto known = std::ranges::find(versions, to, &Version::layout); known != versions.end()) {
        from = *known;
        continue;
      }
      Attrs attrs{{"how", Name(ToString(how))}, {"reason", reason}, {"impl_type", Name("reshard")}, {"impl_idx", 0}};
      from = {
          to,
          graph_.program.CreateTyped("reshard", {from.value}, std::move(attrs), {graph_.data[id].type}, {}).result()};
      from.value.set("shard", to->attr);
      versions.push_back(from);
    }
    return from.value;
  }

  static std::string Describe(Op op) {
    if (op.has("name") && op.result_count() == 0) return Str(op.name(), " '", op.get<std::string>("name"), "'");
    return op.result_count() == 0 ? std::string(op.name()) : Str(op.name(), " %", op.result().name());
  }

  // The value in the layout that `user` needs, made right before it from the version that takes least communication.
  Value Provide(int id, const SharedLayout* wanted, const Node& user) {
    const auto& versions = versions_[id];
    if (const auto known = std::ranges::find(versions, wanted, &Version::layout); known != versions.end()) {
      return known->value;
    }
    const Version best = std::ranges::min(versions, {}, [&](const Version& version) {
      return std::ranges::count_if(Plan(id, version.layout, wanted),
                                   [](const Move& move) { return move.how >= How::kJoin; });
    });
    const InsertBefore cursor(user.op);
    return Reshard(id, best, wanted, Describe(user.op));
  }

  // The layout in which a partial result reaches its users: the one that its only user needs, else the completed one.
  Layout Destination(const Datum& datum, int id, const Layout& produced) const {
    if (datum.users.size() != 1 || choices_[datum.users[0]].layouts.empty()) return *datum.layout;
    const Node& user = graph_.nodes[datum.users[0]];
    const Layout* wanted = nullptr;
    for (int i = 0; i < user.operand_count; ++i) {
      const Layout* layout = choices_[datum.users[0]].layouts[i];
      if (user.data[i] != id) continue;
      if (wanted != nullptr && wanted != layout) return *datum.layout;
      wanted = layout;
    }
    if (wanted->mesh == produced.mesh) return *wanted;
    Layout destination = wanted->partial == 0 ? *datum.layout : produced;
    destination.partial = wanted->reduction == produced.reduction ? produced.partial & wanted->partial : 0;
    return destination;
  }

  // Reduces a partial result right after its producer, and gives an annotated one the layout that was asked for.
  void Produce(const Node& node, int id, const SharedLayout* produced) {
    const Datum& datum = graph_.data[id];
    versions_[id].push_back({produced, datum.value});
    if (produced != datum.layout) SetSharding(datum.value, produced->attr);
    if (datum.annotated) datum.value.set("annotated", {});
    if (!datum.annotated && (produced->partial == 0 || datum.users.empty())) return;
    Layout layout = datum.annotated ? Layout(*datum.layout) : Destination(datum, id, *produced);
    // Whoever needs micro-batches of a whole value cuts them later, each in its own turn.
    if (produced->micro_dim < 0 || layout.micro_dim < 0) layout.micro_dim = produced->micro_dim;
    const SharedLayout* goal = topology_.Share(layout);
    if (goal == produced) return;

    const InsertAfter cursor(node.op);
    const Value result = Reshard(id, {produced, datum.value}, goal,
                                 datum.annotated ? "its annotation" : Describe(graph_.nodes[datum.users[0]].op));
    versions_[id] = {{goal, result}};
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
  std::vector<absl::InlinedVector<Version, 1>> versions_;
  std::map<std::tuple<const SharedLayout*, const SharedLayout*, const Type*>, std::vector<Move>> plans_;
  std::map<std::string, Attr, std::less<>> names_;
};

}  // namespace

void MakeReshardsExplicit(const Module& module) {
  const Topology topology(module);
  const Catalog catalog;
  for (const Program program : module.programs()) Inserter(program, topology, catalog).Run();
  for (const Value variable : module.variables()) variable.set("annotated", {});
}

}  // namespace tandem::partitioner
