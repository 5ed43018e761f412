// Sharding rules, and the projection of tensors' axes onto a rule's factors and back.
#ifndef DISTRIBUTED_PARTITIONER_FACTORS_H_
#define DISTRIBUTED_PARTITIONER_FACTORS_H_

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "distributed/partitioner/graph.h"
#include "tandem/sharding_rule.h"

namespace tandem::partitioner {

// A ShardingRule that has been checked against its op.
struct Rule {
  struct Factor {
    int64_t size;
    FactorKind kind;
    // Whether it shares a dimension with another factor, so that its axes must divide it.
    bool exact = false;
    // Whether it was dropped from such a dimension for having the size 1. Not even an implementation can then split it.
    bool dropped = false;
  };

  std::vector<Factor> factors;
  // In the order of Node::data.
  std::vector<ShardingRule::TensorFactors> tensors;
  std::vector<std::vector<int>> linear;
  Reduction reduction = Reduction::kSum;
  bool reduces = false;
  bool positional = false;
};

bool HasFactor(const ShardingRule::TensorFactors& dims, int factor);

// Asks once for the rule of each kind of op in one graph: its name, types and attributes.
class RuleBook {
 public:
  // Null if there is none. `read`, `assign` and `reshard` have the rule of the identity.
  const Rule* Find(const Graph& graph, const Node& node);

 private:
  std::unordered_map<std::string, std::optional<Rule>> rules_;
  std::string key_;
};

// Equal for nodes of which Assign makes the same, given the same flags.
void MakeKey(std::string& key, const Rule& rule, const Graph& graph, const Node& node);

// The axes that split each factor while an op runs.
struct Assignment {
  // Empty if nothing is split.
  std::vector<AxisList> axes;
  int micro_factor = -1;
  // Whether two factors wanted one axis.
  bool contested = false;
  bool splits_whole = false;
  // The axes that split more than one factor.
  AxisSet shared = 0;
};

// What becomes of the factors that a rule keeps whole.
enum class WholeFactors : uint8_t {
  kKeep,
  kSplit,
  // Such a factor also shares its axes with the factors that no tensor has beside it, as attention's keys do with its
  // queries. A rank then holds only some of the pairs that must meet, and the implementation brings it the others.
  kShare,
};

// Gives each factor the longest list of `allowed` axes that the op's tensors put on it. Where two factors want an axis,
// the one that more tensors split wins, then that of the larger tensor, then the earlier one. Factors that the rule
// keeps whole go first, if they take part.
Assignment Assign(const Rule& rule, const Graph& graph, const Node& node, const Topology& topology, AxisSet allowed,
                  WholeFactors whole);

// The layout that an assignment gives the op's tensor number `tensor`. It is not partial.
Layout Project(const Rule& rule, const Assignment& assignment, int tensor, int mesh);

}  // namespace tandem::partitioner

#endif  // DISTRIBUTED_PARTITIONER_FACTORS_H_
