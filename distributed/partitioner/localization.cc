// Moves or builds one rank's ops behind those of the global program, and then removes what is left of that.
#include <algorithm>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "distributed/partitioner/emission.h"
#include "distributed/partitioner/schedule.h"
#include "distributed/partitioner/steps.h"
#include "tandem/guards.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/shape.h"

namespace tandem::partitioner {
namespace {

// Where one rank's shards lie. Few of them differ.
class Places {
 public:
  struct Place {
    Box box;
    // The attributes that say so. What every rank holds whole needs none.
    Attr shard = {};
    Attr global_shape = {};
    Attr offsets = {};
  };

  Places(const Topology& topology, const Module& module)
      : topology_(topology), rank_(module.rank()), world_size_(module.world_size()) {}

  const Place& Of(const Datum& datum, int micro) {
    const SharedLayout& layout = *datum.layout;
    const auto [entry, is_new] = places_.try_emplace({&layout, &datum.type, layout.micro_dim < 0 ? 0 : micro});
    Place& place = entry->second;
    if (!is_new) return place;
    place.box = topology_.ShardOf(layout, datum.type.shape, topology_.Position(layout.mesh, rank_), micro);
    const bool is_everywhere = std::ssize(topology_.mesh(layout.mesh).ranks) == world_size_;
    if (!is_everywhere || layout.is_split() || layout.partial != 0) place.shard = layout.attr;
    if (layout.is_split()) {
      place.global_shape = datum.type.shape;
      place.offsets = place.box.offsets;
    }
    return place;
  }

  // Gives a value the type and the attributes of this rank's shard of `datum`.
  void Mark(Value value, const Datum& datum, int micro) {
    const Place& place = Of(datum, micro);
    SetSharding(value, place.shard);
    if (place.offsets.is_none()) return;
    value.set_type({datum.type.dtype, place.box.shape});
    value.set("global_shape", place.global_shape);
    value.set("offsets", place.offsets);
  }

 private:
  const Topology& topology_;
  const int rank_;
  const int world_size_;
  std::map<std::tuple<const SharedLayout*, const Type*, int>, Place> places_;
};

class Localizer {
 public:
  Localizer(Graph& graph, const Topology& topology, const Catalog& catalog, Groups& groups)
      : graph_(graph),
        topology_(topology),
        groups_(groups),
        program_(graph.program),
        rank_(program_.module().rank()),
        places_(topology, program_.module()),
        emitter_(graph, topology, catalog, groups),
        transfers_(program_, topology, rank_),
        shards_(graph.data.size()),
        reused_(graph.nodes.size()) {}

  void Run() {
    const std::vector<Task> tasks = Schedule(graph_, topology_);
    for (size_t i = 0; i < tasks.size(); ++i) {
      const Task& task = tasks[i];
      if (!task.is_transfer) {
        Do(task.node, task.micro);
        continue;
      }
      const bool more = topology_.pipeline().present && i + 1 < tasks.size() && tasks[i + 1].is_transfer &&
                        tasks[i + 1].tick == task.tick;
      StartTransfer(task);
      if (!more) FinishTransfers();
    }
    ReplaceGlobalOps();
  }

  // Once both programs are done.
  void LocalizeVariables() {
    for (const Datum& datum : graph_.data) {
      if (!datum.is_variable()) break;
      if (Position(datum.layout->mesh) < 0) {
        program_.module().EraseVariable(datum.value.name());
      } else {
        places_.Mark(datum.value, datum, 0);
      }
    }
  }

 private:
  int Position(int mesh) const { return topology_.Position(mesh, rank_); }

  // Null if this rank holds none.
  Value ShardOf(int id, int micro) const {
    const auto& shards = shards_[id];
    return shards.empty() ? Value() : shards[graph_.data[id].layout->is_per_micro() ? micro : 0];
  }

  // Micro-batches come in their order. Each datum gets values of its own, which can then bear its name and sharding.
  void Define(int id, Value shard, const Values& operands) {
    const Datum& datum = graph_.data[id];
    if (!shards_[id].empty() && !datum.layout->is_per_micro()) return;
    shards_[id].push_back(std::ranges::count(operands, shard) > 0 ? Opaque(shard) : shard);
  }

  void Do(int id, int micro) {
    const Node& node = graph_.nodes[id];
    if (node.kind == Node::Kind::kReshard) return Reshard(node, micro);
    if (Position(node.mesh) < 0) {
      if (micro == 0) emitter_.Rehearse(node);
      return;
    }
    operands_.clear();
    for (int i = 0; i < node.op.operand_count(); ++i) {
      operands_.push_back(ShardOf(node.data[i], micro));
      Require(static_cast<bool>(operands_.back()), "an operand of ", node.op, " is on another mesh; add a reshard");
    }
    reused_[id] = CanReuse(node);
    if (reused_[id]) return Reuse(node);
    const Values results =
        node.kind == Node::Kind::kCompute ? emitter_.Emit(node, operands_, Position(node.mesh), micro) : Copy(node);
    for (size_t i = 0; i < results.size(); ++i) Define(node.results()[i], results[i], operands_);
  }

  // An op that runs once need not be built again, unless an implementation has yet to see its whole results.
  bool CanReuse(const Node& node) const {
    const auto is_custom = [&](int user) { return emitter_.IsCustom(graph_.nodes[user]); };
    for (const int id : node.results()) {
      const Datum& datum = graph_.data[id];
      if (datum.layout->is_split() && std::ranges::any_of(datum.users, is_custom)) return false;
    }
    const auto is_per_micro = [&](int id) { return graph_.data[id].layout->is_per_micro(); };
    return !emitter_.IsCustom(node) && std::ranges::none_of(node.data, is_per_micro);
  }

  void Reuse(const Node& node) {
    node.op.MoveBefore(Op());
    for (int i = 0; i < std::ssize(operands_); ++i) {
      if (operands_[i] != graph_.data[node.data[i]].value) node.op.set_operand(i, operands_[i]);
    }
    for (int i = 0; i < node.op.result_count(); ++i) {
      const Datum& datum = graph_.data[node.results()[i]];
      places_.Mark(datum.value, datum, 0);
      shards_[node.results()[i]] = {datum.value};
      if (i > 0) continue;
      emitter_.Adapt(node, places_.Of(datum, 0).box,
                     [&](const char* name, const Attr& value) { node.op.set(name, value); });
    }
  }

  // For an `input` or a `read`.
  Values Copy(const Node& node) {
    const Datum& datum = graph_.data[node.results()[0]];
    const Box& box = places_.Of(datum, 0).box;
    Attrs attrs = node.op.attrs();
    emitter_.Adapt(node, box, [&](const char* name, Attr value) { attrs.set(name, std::move(value)); });
    return program_.CreateTyped(node.op.name(), {}, std::move(attrs), {{datum.type.dtype, box.shape}}, {}).results();
  }

  Movement MovementOf(const Node& node, int micro) const {
    const Datum& from = graph_.data[node.data[0]];
    return {ParseHow(node.op.get<std::string>("how")), from.type, *from.layout, *graph_.data[node.data[1]].layout,
            micro};
  }

  // For a cursor that was just pushed.
  void MarkAsReshard() const {
    program_.set("impl_type", reshard_type_);
    program_.set("impl_idx", 0);
  }

  void Reshard(const Node& node, int micro) {
    const Movement movement = MovementOf(node, micro);
    const int position = Position(node.mesh);
    const AxisList axes = CollectiveAxes(movement);
    // Ranks of other meshes add the groups too, so that all number them alike.
    const int ring_id = axes.empty() ? 0 : groups_.RingId(node.mesh, axes, std::max(position, 0));
    if (position < 0) return;

    const CursorGuard cursor(program_, Op(), node.op);
    MarkAsReshard();
    program_.set("reason", node.op.attr("reason"));
    const int source = node.data[0];
    const int result = node.data[1];
    const Value shard = ShardOf(source, micro);
    if (movement.how == How::kAccumulate) {
      const bool is_last = micro + 1 == topology_.pipeline().micro_batches;
      shards_[result] = {Accumulate(ShardOf(result, 0), shard, movement.from.reduction, is_last)};
    } else if (movement.how == How::kJoin) {
      Define(result, Concat({shards_[source].begin(), shards_[source].end()}, movement.from.micro_dim), {});
    } else {
      Define(result, LowerWithinMesh(movement, shard, topology_, position, ring_id), {shard});
    }
  }

  void StartTransfer(const Task& task) {
    const Node& node = graph_.nodes[task.node];
    const Value shard = ShardOf(node.data[0], task.micro);
    if (!shard && Position(node.mesh) < 0) return;
    const CursorGuard cursor(program_, Op(), node.op);
    MarkAsReshard();
    transfers_.Add(MovementOf(node, task.micro), shard, node.op.get<std::string>("reason", ""));
    under_way_.push_back(task);
  }

  void FinishTransfers() {
    if (under_way_.empty()) return;
    const CursorGuard cursor(program_, Op(), graph_.nodes[under_way_.front().node].op);
    MarkAsReshard();
    const Values arrived = transfers_.Finish();
    for (size_t i = 0; i < arrived.size(); ++i) {
      const Node& transfer = graph_.nodes[under_way_[i].node];
      if (arrived[i]) Define(transfer.data[1], arrived[i], {ShardOf(transfer.data[0], under_way_[i].micro)});
    }
    under_way_.clear();
  }

  // The new values take over the names and the attributes of those that they stand for.
  void ReplaceGlobalOps() {
    std::vector<std::pair<Value, std::string>> names;
    std::vector<std::pair<Value, std::string>> micro_names;
    for (size_t id = 0; id < graph_.data.size(); ++id) {
      const Datum& datum = graph_.data[id];
      if (shards_[id].empty() || reused_[datum.producer]) continue;
      const Attrs attrs = datum.value.attrs();
      for (int micro = 0; micro < std::ssize(shards_[id]); ++micro) {
        const Value shard = shards_[id][micro];
        for (const auto& [name, value] : attrs) shard.set(name.c_str(), value);
        places_.Mark(shard, datum, micro);
        if (datum.layout->is_per_micro()) {
          micro_names.emplace_back(shard, Str(datum.value.name(), ".", kMicroAxisName, micro));
        } else {
          names.emplace_back(shard, datum.value.name());
        }
      }
    }
    for (size_t id = graph_.nodes.size(); id-- > 0;) {
      if (!reused_[id]) graph_.nodes[id].op.Erase();
    }
    for (const auto& [value, name] : names) value.Named(name);
    for (const auto& [value, name] : micro_names) {
      if (!program_.Find(name)) value.Named(name);
    }
    ExplainCollectives();
  }

  // Those that come of reshards have their reasons already.
  void ExplainCollectives() const {
    for (Op op = program_.first(); op; op = op.next()) {
      if (!op.communicates() || op.has("reason")) continue;
      op.set("reason",
             Str(op.get<std::string>("impl_type", "an op"), " needs a whole dimension, but its operand stays split"));
    }
  }

  const Graph& graph_;
  const Topology& topology_;
  Groups& groups_;
  const Program program_;
  const int rank_;
  Places places_;
  Emitter emitter_;
  Transfers transfers_;
  const Attr reshard_type_ = "reshard";
  Values operands_;
  std::vector<Task> under_way_;
  // By datum: this rank's shard, or one for each micro-batch, or none.
  std::vector<absl::InlinedVector<Value, 1>> shards_;
  // By node: whether the global op has become the local one.
  std::vector<bool> reused_;
};

}  // namespace

void Localize(const Module& module) {
  const Topology topology(module);
  const Catalog catalog;
  Groups groups(module, topology);
  for (const Program program : module.programs()) {
    Graph graph(program, topology);
    graph.AdoptMeshes();
    Localizer localizer(graph, topology, catalog, groups);
    localizer.Run();
    if (program == module.main()) localizer.LocalizeVariables();
  }
}

}  // namespace tandem::partitioner
