// Builds one rank's ops behind those of the global program, and then removes those.
#include <algorithm>
#include <string>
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

// Says where a shard lies. What every rank holds whole needs no words.
void DescribeShard(Value value, const Datum& whole, const Box& box, const Topology& topology, int world_size) {
  const Layout& layout = whole.layout;
  const bool is_everywhere = std::ssize(topology.mesh(layout.mesh).ranks) == world_size;
  const bool is_plain = is_everywhere && !layout.is_split() && layout.partial == 0;
  value.set("shard", is_plain ? Attr() : topology.ToAttr(layout));
  if (!layout.is_split()) return;
  value.set("global_shape", whole.type.shape);
  value.set("offsets", box.offsets);
}

class Localizer {
 public:
  Localizer(Graph& graph, const Topology& topology, const Catalog& catalog, Groups& groups)
      : graph_(graph),
        topology_(topology),
        groups_(groups),
        program_(graph.program),
        rank_(program_.module().rank()),
        world_size_(program_.module().world_size()),
        emitter_(graph, topology, catalog, groups),
        transfers_(program_, topology, rank_),
        shards_(graph.data.size()) {}

  void Run() {
    const std::vector<Task> tasks = Schedule(graph_, topology_);
    for (size_t i = 0; i < tasks.size(); ++i) {
      const Task& task = tasks[i];
      if (!task.is_transfer) {
        Do(graph_.nodes[task.node], task.micro);
        continue;
      }
      const bool more = topology_.pipeline().present && i + 1 < tasks.size() && tasks[i + 1].is_transfer &&
                        tasks[i + 1].tick == task.tick;
      StartTransfer(task);
      if (!more) FinishTransfers();
    }
    ReplaceGlobalOps();
  }

 private:
  int Position(int mesh) const { return topology_.Position(mesh, rank_); }

  // Null if this rank holds none.
  Value ShardOf(int id, int micro) const {
    const Values& shards = shards_[id];
    return shards.empty() ? Value() : shards[graph_.data[id].layout.is_per_micro() ? micro : 0];
  }

  Box BoxOf(const Datum& datum, int micro) const {
    return topology_.ShardOf(datum.layout, datum.type.shape, Position(datum.layout.mesh), micro);
  }

  // Micro-batches come in their order. Each datum gets values of its own, which can then bear its name and sharding.
  void Define(int id, Value shard, const Values& operands) {
    const Datum& datum = graph_.data[id];
    if (!shards_[id].empty() && !datum.layout.is_per_micro()) return;
    shards_[id].push_back(std::ranges::count(operands, shard) > 0 ? Opaque(shard) : shard);
  }

  void Do(const Node& node, int micro) {
    if (node.kind == Node::Kind::kReshard) return Reshard(node, micro);
    if (Position(node.mesh) < 0) {
      if (node.kind == Node::Kind::kCompute && micro == 0) emitter_.Rehearse(node);
      return;
    }
    Values operands;
    operands.reserve(node.operand_count);
    for (int i = 0; i < node.op.operand_count(); ++i) {
      operands.push_back(ShardOf(node.data[i], micro));
      Require(static_cast<bool>(operands.back()), "an operand of ", node.op, " is on another mesh; add a reshard");
    }
    const Values results =
        node.kind == Node::Kind::kCompute ? emitter_.Emit(node, operands, Position(node.mesh), micro) : Copy(node, operands);
    for (size_t i = 0; i < results.size(); ++i) Define(node.results()[i], results[i], operands);
  }

  // For the ops of the core.
  Values Copy(const Node& node, const Values& operands) const {
    Attrs attrs = node.op.attrs();
    std::vector<Type> types;
    if (node.op.result_count() > 0) {
      const Datum& datum = graph_.data[node.results()[0]];
      const Box box = BoxOf(datum, 0);
      types.push_back({datum.type.dtype, box.shape});
      if (attrs.has("default")) {
        Tensor shard = attrs.get<Tensor>("default").Block(box.offsets, box.shape);
        attrs.set("default", std::move(shard));
      }
    }
    return program_.CreateTyped(node.op.name(), operands, std::move(attrs), types, {}).results();
  }

  Movement MovementOf(const Node& node, int micro) const {
    const Datum& from = graph_.data[node.data[0]];
    return {ParseHow(node.op.get<std::string>("how")), from.type, from.layout, graph_.data[node.data[1]].layout, micro};
  }

  // For a cursor that was just pushed.
  void MarkAsReshard() const {
    program_.set("impl_type", "reshard");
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
      shards_[result] = {micro == 0 ? shard : Accumulate(shards_[result][0], shard, movement.from.reduction)};
    } else if (movement.how == How::kJoin) {
      Define(result, Concat(shards_[source], movement.from.micro_dim), {});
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

  void ReplaceGlobalOps() const {
    ExplainCollectives();
    std::vector<std::string> names(graph_.data.size());
    for (size_t id = 0; id < graph_.data.size(); ++id) {
      const Datum& datum = graph_.data[id];
      if (shards_[id].empty()) continue;
      names[id] = datum.value.name();
      const Attrs attrs = datum.value.attrs();
      for (int micro = 0; micro < std::ssize(shards_[id]); ++micro) {
        for (const auto& [name, value] : attrs) {
          if (name != "shard") shards_[id][micro].set(name.c_str(), value);
        }
        DescribeShard(shards_[id][micro], datum, BoxOf(datum, micro), topology_, world_size_);
      }
    }
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) node->op.Erase();
    for (size_t id = 0; id < graph_.data.size(); ++id) {
      if (shards_[id].size() == 1) shards_[id][0].Named(names[id]);
    }
    for (size_t id = 0; id < graph_.data.size(); ++id) {
      for (size_t micro = 0; shards_[id].size() > 1 && micro < shards_[id].size(); ++micro) {
        const std::string name = Str(names[id], ".", kMicroAxisName, micro);
        if (!program_.Find(name)) shards_[id][micro].Named(name);
      }
    }
  }

  // Those that come of reshards have their reasons already.
  void ExplainCollectives() const {
    for (Op op = graph_.nodes.empty() ? Op() : graph_.nodes.back().op.next(); op; op = op.next()) {
      if (!op.communicates() || op.has("reason")) continue;
      op.set("reason", Str(op.get<std::string>("impl_type", "an op"), " needs a whole dimension, but its operand stays split"));
    }
  }

  const Graph& graph_;
  const Topology& topology_;
  Groups& groups_;
  const Program program_;
  const int rank_;
  const int world_size_;
  Emitter emitter_;
  Transfers transfers_;
  std::vector<Task> under_way_;
  // By datum: this rank's shard, or one for each micro-batch, or none.
  std::vector<Values> shards_;
};

void LocalizeVariables(const Module& module, const Graph& graph, const Topology& topology) {
  for (const Datum& datum : graph.data) {
    if (!datum.is_variable()) break;
    const int position = topology.Position(datum.layout.mesh, module.rank());
    if (position < 0) {
      module.EraseVariable(datum.value.name());
      continue;
    }
    const Box box = topology.ShardOf(datum.layout, datum.type.shape, position, 0);
    datum.value.set_type({datum.type.dtype, box.shape});
    DescribeShard(datum.value, datum, box, topology, module.world_size());
  }
}

}  // namespace

void Localize(const Module& module) {
  Require(module.rank() >= 0 && module.rank() < module.world_size(), "there is no rank ", module.rank(), " among ",
          module.world_size());
  const Topology topology(module);
  const Catalog catalog;
  Groups groups(module, topology);
  for (const Program program : module.programs()) {
    Graph graph(program, topology);
    graph.AdoptMeshes(0);
    Localizer(graph, topology, catalog, groups).Run();
    if (program == module.main()) LocalizeVariables(module, graph, topology);
  }
}

}  // namespace tandem::partitioner
