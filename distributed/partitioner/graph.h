// A snapshot of a program with numbered ops and values, on which the partitioner's steps work.
#ifndef DISTRIBUTED_PARTITIONER_GRAPH_H_
#define DISTRIBUTED_PARTITIONER_GRAPH_H_

#include <span>
#include <unordered_map>
#include <vector>

#include "distributed/partitioner/layout.h"

namespace tandem::partitioner {

inline constexpr int kUnplaced = -1;

// A value or a variable.
struct Datum {
  Value value;
  Type type;
  // Its `shard` attribute. Without one it is replicated, on the mesh kUnplaced.
  Layout layout;
  // -1 for a variable.
  int producer = -1;
  // Each op once, in program order.
  std::vector<int> users = {};

  bool is_variable() const { return producer < 0; }
};

// An op. A `read` has its variable for an operand, and an `assign` has its variable for a result.
struct Node {
  enum class Kind : uint8_t { kCompute, kInput, kOutput, kRead, kAssign, kReshard };

  Op op;
  Kind kind;
  // The operands, then the results.
  std::vector<int> data = {};
  int operand_count = 0;
  int mesh = kUnplaced;

  std::span<const int> operands() const { return std::span(data).first(operand_count); }
  std::span<const int> results() const { return std::span(data).subspan(operand_count); }
};

struct Graph {
  Graph(Program source, const Topology& topology);

  // For a program that has been completed: puts each op on the mesh of its results. What a later pass has added with no
  // sharding is replicated beside its first operand.
  void AdoptMeshes(int default_mesh);

  Program program;
  std::vector<Node> nodes;
  // The module's variables come first.
  std::vector<Datum> data;
  std::unordered_map<Value, int> index;
};

Node::Kind KindOf(Op op);
bool IsForward(Op op);

}  // namespace tandem::partitioner

#endif  // DISTRIBUTED_PARTITIONER_GRAPH_H_
