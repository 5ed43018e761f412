#include "distributed/partitioner/graph.h"

#include <string>
#include <string_view>
#include <utility>

namespace tandem::partitioner {

void SetSharding(Value value, const Attr& sharding) {
  value.set("shard", {});
  value.set("shard", sharding);
}

Node::Kind KindOf(Op op) {
  const std::string_view name = op.name();
  if (name == "input") return Node::Kind::kInput;
  if (name == "output") return Node::Kind::kOutput;
  if (name == "read") return Node::Kind::kRead;
  if (name == "assign") return Node::Kind::kAssign;
  return name == "reshard" ? Node::Kind::kReshard : Node::Kind::kCompute;
}

bool IsForward(Op op) { return !op.has("role"); }

Graph::Graph(Program source, const Topology& meshes) : program(source), topology(meshes) {
  const Module module = program.module();
  const Values variables = module.variables();
  const std::vector<Op> ops = program.ops();
  nodes.reserve(ops.size());
  data.reserve(variables.size() + ops.size());
  index.reserve(data.capacity());
  std::string key;
  const auto add = [&](Value value, int producer) {
    const TdmType raw = Api().value_type(value.c());
    key.assign(1, static_cast<char>(raw.dtype));
    for (int i = 0; i < raw.rank; ++i) AppendBytes(key, raw.dims[i]);
    const auto [type, is_new] = types.try_emplace(key);
    if (is_new) type->second = Type::FromC(raw);
    if (!IsKnown(type->second.shape)) {
      Fail(Code::kInvalidArgument, "'", value.name(), "' has the type ", type->second,
           ", but sharding needs every dimension; give the shapes of the feeds");
    }
    data.emplace_back(value, type->second, topology.LayoutOf(value), value.has("annotated"), producer);
    return index[value.c()] = static_cast<int>(data.size()) - 1;
  };
  const auto variable_of = [&](Op op) { return index.at(module.FindVariable(op.get<std::string>("name")).c()); };

  for (const Value variable : variables) add(variable, -1);
  for (const Op op : ops) {
    const int id = static_cast<int>(nodes.size());
    Node& node = nodes.emplace_back(op, KindOf(op));
    if (node.kind == Node::Kind::kRead) node.data.push_back(variable_of(op));
    for (int i = 0; i < op.operand_count(); ++i) node.data.push_back(index.at(op.operand(i).c()));
    node.operand_count = static_cast<int>(node.data.size());
    for (const int operand : node.data) {
      auto& users = data[operand].users;
      if (users.empty() || users.back() != id) users.push_back(id);
    }
    if (node.kind == Node::Kind::kAssign) node.data.push_back(variable_of(op));
    for (int i = 0; i < op.result_count(); ++i) node.data.push_back(add(op.result(i), id));
  }
}

void Graph::MoveToMesh(Datum& datum, int mesh) const {
  if (datum.layout->mesh == mesh) return;
  Layout moved = *datum.layout;
  moved.mesh = mesh;
  datum.layout = topology.Share(moved);
}

void Graph::AdoptMeshes() {
  for (Datum& datum : data) {
    if (datum.is_variable() && datum.layout->mesh == kUnplaced) MoveToMesh(datum, 0);
  }
  for (Node& node : nodes) {
    // A result on another mesh than its op's is one that the user asked for, and is sent there afterwards.
    if (node.kind != Node::Kind::kRead && !node.results().empty()) node.mesh = data[node.results()[0]].layout->mesh;
    if (node.mesh == kUnplaced) node.mesh = node.operands().empty() ? 0 : data[node.data[0]].layout->mesh;
    for (const int result : node.results()) {
      if (data[result].layout->mesh == kUnplaced) MoveToMesh(data[result], node.mesh);
    }
  }
}

}  // namespace tandem::partitioner
