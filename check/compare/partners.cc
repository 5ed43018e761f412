#include "check/compare/partners.h"

#include <algorithm>
#include <numeric>

#include "tandem/guards.h"

namespace tandem::harness::compare {
namespace {

// The groups that may hold one whole between them. Those that the program scatters or gathers over come first.
std::vector<std::vector<int>> CandidateGroups(const Module& module, int world_size) {
  std::vector<std::vector<int>> groups;
  for (const Op op : module.main().ops()) {
    if ((op.is("reduce_scatter") || op.is("all_gather")) && op.get("ring_id", 0) != 0)
      groups.push_back(module.Group(op.get<int>("ring_id")));
  }
  std::vector<int>& world = groups.emplace_back(world_size);
  std::iota(world.begin(), world.end(), 0);
  return groups;
}

// Makes the variable a vector, which is reshaped where it is read and assigned.
void Flatten(const Module& module, Value variable) {
  const Shape shape = variable.shape();
  const Shape flat = {ElementCount(shape)};
  variable.set_type({variable.dtype(), flat});
  variable.set("stored_shape", shape);
  for (const Program program : module.programs()) {
    for (const Op op : program.ops()) {
      if (!(op.is("read") || op.is("assign")) || op.get<std::string>("name") != variable.name()) continue;
      const InsertBefore cursor(op);
      if (op.is("assign")) {
        op.set_operand(0, program.Create("reshape", op.operands(), {{"shape", flat}}).result());
      } else {
        const Value read = program.Create("read", {}, {{"name", variable.name()}}).result();
        op.ReplaceWith({program.Create("reshape", {read}, {{"shape", shape}}).result()});
      }
    }
  }
}

// Marks the variables of `split` that are shards of those of `whole`: runs along one axis, or of the flattened tensor,
// in the order of a group's ranks.
void MarkShardsOf(const Module& split, const Module& whole, Peers& peers) {
  std::vector<ShardHeader> own;
  for (const Value variable : IsWrittenPerRank(split) ? split.variables() : Values()) {
    if (!variable.has("offsets")) own.push_back({.name = variable.name(), .shape = variable.shape()});
  }
  const std::vector<std::vector<ShardHeader>> by_rank = peers.Gather(own);
  const std::vector<std::vector<int>> groups = CandidateGroups(split, peers.size());
  for (const ShardHeader& shard : own) {
    const Value partner = whole.FindVariable(shard.name);
    if (!partner || partner.has("offsets") || ElementCount(shard.shape) >= partner.type().elements()) continue;
    const bool is_flat = shard.shape.size() == 1 && partner.rank() > 1 && !partner.has("shard");
    const Shape shape = is_flat ? Shape{partner.type().elements()} : partner.shape();
    if (shape.size() != shard.shape.size()) continue;
    const size_t axis = std::ranges::mismatch(shape, shard.shape).in1 - shape.begin();
    if (!std::equal(shape.begin() + axis + 1, shape.end(), shard.shape.begin() + axis + 1)) continue;
    for (const std::vector<int>& group : groups) {
      Shape offsets(shape.size(), 0);
      int64_t length = 0;
      for (const int rank : group) {
        if (rank == peers.rank()) offsets[axis] = length;
        const auto theirs = std::ranges::find(by_rank[rank], shard.name, &ShardHeader::name);
        if (theirs != by_rank[rank].end() && theirs->shape.size() == shape.size()) length += theirs->shape[axis];
      }
      if (length != shape[axis]) continue;
      if (is_flat) Flatten(whole, partner);
      split.FindVariable(shard.name).set("global_shape", shape);
      split.FindVariable(shard.name).set("offsets", offsets);
      break;
    }
  }
}

}  // namespace

void MarkShards(Module& reference, Module& tested, Peers& peers) {
  reference = reference.Clone();
  tested = tested.Clone();
  MarkShardsOf(tested, reference, peers);
  MarkShardsOf(reference, tested, peers);
}

Partners MatchVariables(Comparison& comparison) {
  Peers& peers = comparison.peers;
  const Tensors reference = peers.Move(comparison.reference_state, BoxesOf(comparison.tested_state));
  Keys differing;
  for (const auto& [key, shard] : comparison.tested_state) {
    if (!reference.contains(key) || !Identical(reference.at(key).tensor, shard.tensor)) differing.insert(key);
  }
  differing = peers.Union(differing);
  Partners partners{Except(peers.Union(KeysOf(comparison.tested_state)), differing)};
  partners.reference_only = Except(comparison.reference.AssignedVariables(), partners.matched);
  partners.tested_only = Except(comparison.tested.AssignedVariables(), partners.matched);
  partners.has_clash = Except(differing, peers.Union(KeysOf(comparison.reference_state))) != differing;
  return partners;
}

}  // namespace tandem::harness::compare
