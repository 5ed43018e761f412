#include "distributed/partitioner/emission.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "distributed/partitioner/factors.h"
#include "tandem/guards.h"

namespace tandem::partitioner {

// What the callbacks of a TdmShardedOp work with.
struct Emitter::Call : TdmShardedOp {
  static const Call& Of(const TdmShardedOp* self) { return *static_cast<const Call*>(self); }

  static TdmError* FindGroup(const TdmShardedOp* self, TdmAttr names, int32_t* ring_id, int32_t* position) {
    return CatchErrors([&] {
      const Call& call = Of(self);
      const Topology& topology = call.emitter.topology_;
      AxisList axes = topology.FindAxes(call.node.mesh, Attr::FromC(names).As<AxisNames>());
      std::erase(axes, kMicroAxis);
      Require(ListOf(SetOf(axes)).size() == axes.size(), "a group has an axis twice");
      *position = static_cast<int32_t>(topology.Coordinate(call.node.mesh, call.position, axes));
      if (ring_id == nullptr) return;
      *ring_id = call.emitter.groups_.RingId(call.node.mesh, axes, call.position);
      // A rehearsal builds in a module of its own.
      Program(call.program).module().set("groups", call.emitter.graph_.program.module().attr("groups"));
    });
  }

  static TdmError* EmitSame(const TdmShardedOp* self, TdmAttr attrs, TdmValue** results) {
    return CatchErrors([&] {
      const Attrs overrides = attrs.kind == TDM_ATTR_NONE ? Attrs() : Attr::FromC(attrs).AsDict();
      for (const Value value : Of(self).emitter.EmitSame(Of(self), overrides)) *results++ = value.c();
    });
  }

  Emitter& emitter;
  const Node& node;
  const Values& values;
  const Shards& shards;
  int position;
};

Emitter::Emitter(const Graph& graph, const Topology& topology, const Catalog& catalog, Groups& groups)
    : graph_(graph), topology_(topology), groups_(groups) {
  RuleBook book;
  facts_.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    Facts& facts = facts_.emplace_back();
    if (node.kind != Node::Kind::kCompute) continue;
    const TdmDistributedImplementation& implementation =
        catalog.Get({node.op.get<std::string>("impl_type", "default"), node.op.get<int>("impl_idx", 0)});
    if (implementation.emit != nullptr) facts.implementation = &implementation;
    if (node.results().empty() || !graph.data[node.results()[0]].layout->is_split()) continue;
    const Rule* rule = book.Find(graph, node);
    facts.positional = rule != nullptr && rule->positional;
  }
}

Values Emitter::EmitSame(const Call& call, const Attrs& overrides) {
  const Node& node = call.node;
  Attrs attrs = node.op.attrs();
  if (!node.results().empty()) {
    Adapt(node, call.shards.boxes[node.operand_count],
          [&](const char* name, Attr value) { attrs.set(name, std::move(value)); });
  }
  for (const auto& [name, value] : overrides) attrs.set(name, value);
  return Program(call.program).Create(node.op.name(), call.values, std::move(attrs), {}).results();
}

Values Emitter::Emit(const Node& node, Program program, const Values& operands, int position, int micro) {
  Layouts layouts;
  for (const int id : node.data) layouts.push_back(graph_.data[id].layout);
  Shards shards(graph_, node, layouts, topology_, position, micro);
  for (int i = 0; i < node.operand_count; ++i) shards.raw[i].value = operands[i].c();
  const TdmShardedOp raw{TDM_END_OF(TdmShardedOp, emit_same),
                         node.op.c(),
                         shards.raw.data(),
                         shards.raw.data() + node.operand_count,
                         program.c(),
                         Call::FindGroup,
                         Call::EmitSame};
  const Call call{raw, *this, node, operands, shards, position};
  try {
    const TdmDistributedImplementation* implementation = facts(node).implementation;
    Values results;
    if (implementation == nullptr) {
      results = EmitSame(call, {});
    } else {
      const CursorGuard cursor(program, Op(), program == graph_.program ? node.op : Op());
      program.set("impl_type", node.op.attr("impl_type"));
      program.set("impl_idx", node.op.attr("impl_idx"));
      std::vector<TdmValue*> built(node.results().size());
      ThrowIfError(implementation->emit(implementation->data, &call, built.data()));
      results = Values(built.begin(), built.end());
    }
    for (int i = 0; i < std::ssize(results); ++i) {
      const Type wanted = Type::FromC(raw.results[i].type);
      if (results[i].type() == wanted) continue;
      Fail(Code::kInvalidArgument, "result ", i, " is ", results[i].type(), ", but its shard of ",
           layouts[node.operand_count + i]->text, " is ", wanted,
           "; correct the op's sharding rule or its implementation");
    }
    return results;
  } catch (const Error& error) {
    Fail(error.code(), "partitioning ", node.op, ": ", error.what());
  }
}

Values Emitter::Emit(const Node& node, const Values& operands, int position, int micro) {
  return Emit(node, graph_.program, operands, position, micro);
}

void Emitter::Rehearse(const Node& node) {
  if (!IsCustom(node)) return;
  const Module scratch;
  for (const char* name : {"world_size", "meshes"}) scratch.set(name, graph_.program.module().attr(name));
  Values operands;
  for (const int id : node.operands()) {
    const Datum& datum = graph_.data[id];
    const Type type{datum.type.dtype, topology_.ShardOf(*datum.layout, datum.type.shape, 0, 0).shape};
    operands.push_back(scratch.main().Input(Str("operand", operands.size()), type));
  }
  Emit(node, scratch.main(), operands, 0, 0);
}

}  // namespace tandem::partitioner
