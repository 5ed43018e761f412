#include "distributed/partitioner/catalog.h"

#include <algorithm>

#include "tandem/plugin.h"

namespace tandem::partitioner {
namespace {

// Listing the whole registry takes longer than partitioning a small program, so it is done only once that has grown.
const std::vector<EntryInfo>& Implementations() {
  thread_local int64_t registry_size = -1;
  thread_local std::vector<EntryInfo> entries;
  TdmAttr list{};
  ThrowIfError(Api().registry_list(&list));
  const int64_t size = Attr::Adopt(list).c().count;
  if (size == registry_size) return entries;
  entries = ListEntries();
  std::erase_if(entries, [](const EntryInfo& entry) {
    return entry.interface != TDM_INTERFACE_DISTRIBUTED_IMPLEMENTATION || entry.version != 1;
  });
  registry_size = size;
  return entries;
}

}  // namespace

Shards::Shards(const Graph& graph, const Node& node, const Layouts& layouts, const Topology& topology, int position,
               int micro) {
  boxes.reserve(layouts.size());
  raw.reserve(layouts.size());
  for (size_t i = 0; i < layouts.size(); ++i) {
    const Type& type = graph.data[node.data[i]].type;
    const Box& box = boxes.emplace_back(topology.ShardOf(*layouts[i], type.shape, position, micro));
    const TdmType local{static_cast<int32_t>(type.dtype), type.rank(), box.shape.data()};
    raw.push_back({layouts[i]->attr.c(), local, box.offsets.data(), nullptr});
  }
}

Catalog::Catalog() {
  const std::vector<EntryInfo>& entries = Implementations();
  const auto standard = std::ranges::find(entries, "default:same_op", &EntryInfo::name);
  if (standard == entries.end()) {
    Fail(Code::kFailedPrecondition, "sharding needs the plugin distributed_implementations.so; load it");
  }
  for (const bool standard_turn : {true, false}) {
    for (const EntryInfo& entry : entries) {
      if ((entry.file == standard->file) != standard_turn) continue;
      const auto& found = GetEntry<TdmDistributedImplementation>(TDM_INTERFACE_DISTRIBUTED_IMPLEMENTATION, entry.name);
      const size_t colon = entry.name.find(':');
      Require(colon != std::string::npos && found.size >= TDM_END_OF(TdmDistributedImplementation, emit) &&
                  found.cost != nullptr,
              "the distributed implementation '", entry.name, "' of ", entry.file,
              " needs a name like TYPE:NAME, its size and a cost function");
      types_[entry.name.substr(0, colon)].push_back(&found);
    }
  }
}

uint32_t Catalog::Offers(std::string_view op_name) const {
  const auto found = types_.find(op_name);
  if (found == types_.end()) return 0;
  uint32_t offers = 0;
  for (const TdmDistributedImplementation* implementation : found->second) offers |= implementation->offers;
  return offers;
}

bool Catalog::SplitsWhole(std::string_view op_name) const {
  return (Offers(op_name) & (1U << TDM_OFFER_SPLIT_WHOLE | 1U << TDM_OFFER_REDUCE_WHOLE)) != 0;
}

std::optional<ImplementationId> Catalog::Choose(const Graph& graph, const Node& node, const Layouts& layouts,
                                                const Topology& topology, int offer) const {
  const Shards shards(graph, node, layouts, topology, 0, 0);
  const TdmShardedOp call{TDM_END_OF(TdmShardedOp, emit_same),
                          node.op.c(),
                          shards.raw.data(),
                          shards.raw.data() + node.operand_count,
                          nullptr,
                          nullptr,
                          nullptr};
  const std::string_view elementwise = node.op.is_elementwise() ? "elementwise" : "default";
  for (const std::string_view type : {node.op.name(), elementwise, std::string_view("default")}) {
    const auto found = types_.find(type);
    std::optional<ImplementationId> best;
    double best_cost = 0;
    for (int i = 0; found != types_.end() && i < std::ssize(found->second); ++i) {
      const TdmDistributedImplementation& candidate = *found->second[i];
      if ((candidate.offers >> offer & 1) == 0) continue;
      double cost = -1;
      ThrowIfError(candidate.cost(candidate.data, &call, &cost));
      if (cost >= 0 && (!best || cost < best_cost)) {
        best = {found->first, i};
        best_cost = cost;
      }
    }
    if (best || offer != TDM_OFFER_RULE) return best;
  }
  return std::nullopt;
}

const TdmDistributedImplementation& Catalog::Get(const ImplementationId& id) const {
  const auto found = types_.find(id.type);
  if (found == types_.end() || id.index < 0 || id.index >= std::ssize(found->second)) {
    Fail(Code::kNotFound, "no distributed implementation has the type '", id.type, "' and the index ", id.index,
         "; load the plugin that adds it");
  }
  return *found->second[id.index];
}

}  // namespace tandem::partitioner
