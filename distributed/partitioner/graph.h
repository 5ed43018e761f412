// A snapshot of a program with numbered ops and values, on which the partitioner's steps work.
#ifndef DISTRIBUTED_PARTITIONER_GRAPH_H_
#define DISTRIBUTED_PARTITIONER_GRAPH_H_

#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "distributed/partitioner/layout.h"

namespace tandem::partitioner {

// A value or a variable.
struct Datum {
  Value value;
  // Within a graph, equal types have equal addresses.
  const Type& type;
  const SharedLayout* layout;
  // Whether completion found the sharding given.
  bool annotated;
  // -1 for a variable.
  int producer = -1;
  // Each op once, in program order.
  absl::InlinedVector<int, 4> users = {};

  bool is_variable() const { return producer < 0; }
};

// An op. A `read` has its variable for an operand, and an `assign` has its variable for a result.
struct Node {
  enum class Kind : uint8_t { kCompute, kInput, kOutput, kRead, kAssign, kReshard };

  Op op;
  Kind kind;
  // The operands, then the results.
  absl::InlinedVector<int, 4> data = {};
  int operand_count = 0;
  int mesh = kUnplaced;

  std::span<const int> operands() const { return std::span(data).first(operand_count); }
  std::span<const int> results() const { return std::span(data).subspan(operand_count); }
};

struct Graph {
  Graph(Program source, const Topology& meshes);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  void MoveToMesh(Datum& datum, int mesh) const;

  // For a program that has been completed: puts each op on the mesh of its results. What a later pass has added with no
  // sharding is replicated beside its first operand, or on the first mesh.
  void AdoptMeshes();

  Program program;
  const Topology& topology;
  std::vector<Node> nodes;
  // The module's variables come first.
  std::vector<Datum> data;
  absl::flat_hash_map<const TdmValue*, int> index;
  std::unordered_map<std::string, Type> types;
};

// Unlike Value::set, it does not compare the new attribute with the old one, which would take longer than the rest.
void SetSharding(Value value, const Attr& sharding);

Node::Kind KindOf(Op op);
bool IsForward(Op op);

}  // namespace tandem::partitioner

#endif  // DISTRIBUTED_PARTITIONER_GRAPH_H_
