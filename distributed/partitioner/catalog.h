// The registered distributed implementations, and the calls into them.
#ifndef DISTRIBUTED_PARTITIONER_CATALOG_H_
#define DISTRIBUTED_PARTITIONER_CATALOG_H_

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "distributed/partitioner/graph.h"
#include "tandem/c/distributed.h"

namespace tandem::partitioner {

// One for each of Node::data.
using Layouts = absl::InlinedVector<const SharedLayout*, 4>;

// An op's `impl_type` and `impl_idx`.
struct ImplementationId {
  std::string_view type;
  int index = 0;
};

// What a TdmShardedOp points to: the shard of each of a node's tensors at one position, in one micro-batch.
struct Shards {
  Shards(const Graph& graph, const Node& node, const Layouts& layouts, const Topology& topology, int position,
         int micro);

  std::vector<Box> boxes;
  std::vector<TdmShard> raw;
};

class Catalog {
 public:
  // Within a type, the standard implementations come first, and the rest in the order of registration.
  Catalog();

  // The TDM_OFFER_... bits that the op's own implementations want. 0 if it has none.
  uint32_t Offers(std::string_view op_name) const;
  // Whether one of them would split a factor that the op's rule keeps whole.
  bool SplitsWhole(std::string_view op_name) const;

  // Of the implementations that want this offer and fit, the cheapest and then the earliest: the op's own if there is
  // one, else an elementwise one, else a default one. Only the op's own see offers beyond its rule.
  std::optional<ImplementationId> Choose(const Graph& graph, const Node& node, const Layouts& layouts,
                                         const Topology& topology, int offer) const;
  const TdmDistributedImplementation& Get(const ImplementationId& id) const;

 private:
  std::map<std::string, std::vector<const TdmDistributedImplementation*>, std::less<>> types_;
};

}  // namespace tandem::partitioner

#endif  // DISTRIBUTED_PARTITIONER_CATALOG_H_
