#include "distributed/partitioner/lowering.h"

#include <algorithm>

#include "tandem/guards.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/shape.h"

namespace tandem::partitioner {
namespace {

// The part `inner` of a value that holds `outer`.
Value Cut(Value value, const Box& outer, const Box& inner) {
  for (int dim = 0; dim < std::ssize(outer.shape); ++dim) {
    if (inner.shape[dim] == outer.shape[dim]) continue;
    const int64_t start = inner.shape[dim] == 0 ? 0 : inner.offsets[dim] - outer.offsets[dim];
    value = Slice(value, dim, start, start + inner.shape[dim]);
  }
  return value;
}

Value Resize(Value value, int dim, int64_t length) {
  if (value.dim(dim) > length) return Slice(value, dim, 0, length);
  return value.dim(dim) == length ? value : Pad(value, dim, 0, length - value.dim(dim));
}

// The dimension on which `more` has axes that `fewer` lacks, or -1.
int LongerDim(const Layout& more, const Layout& fewer) {
  for (int dim = 0; dim < std::ssize(more.dims); ++dim) {
    if (more.dims[dim].size() > fewer.dims[dim].size()) return dim;
  }
  return -1;
}

Box Intersect(const Box& a, const Box& b) {
  Box both = a;
  for (size_t dim = 0; dim < a.shape.size(); ++dim) {
    both.offsets[dim] = std::max(a.offsets[dim], b.offsets[dim]);
    const int64_t end = std::min(a.offsets[dim] + a.shape[dim], b.offsets[dim] + b.shape[dim]);
    both.shape[dim] = std::max<int64_t>(0, end - both.offsets[dim]);
  }
  return both;
}

AxisList AllDimAxes(const Layout& layout) {
  AxisList axes;
  for (const AxisList& dim : layout.dims) axes += dim;
  return axes;
}

// An empty shard still goes to the rank that takes its place, so that per-rank passes see the same communication on all
// ranks of a stage, and choose the same buckets.
bool HandsOnEmptyShard(const Movement& movement, const Topology& topology, int block, const Box& held,
                       int destination) {
  const Layout& to = movement.to;
  return ElementCount(held.shape) == 0 && block == topology.Coordinate(to.mesh, destination, AllDimAxes(to)) &&
         held.shape == topology.ShardOf(to, movement.type.shape, destination, movement.micro).shape;
}

}  // namespace

Groups::Groups(const Module& module, const Topology& topology)
    : module_(module), topology_(topology), declared_(module.get<std::vector<std::vector<int>>>("groups", {})) {
  ring_ids_.emplace(module.Group(0), 0);
  for (int i = 0; i < std::ssize(declared_); ++i) ring_ids_.emplace(declared_[i], i + 1);
}

int Groups::RingId(int mesh, const AxisList& axes, int position) {
  std::vector<int>& family = families_[{mesh, axes}];
  if (family.empty()) {
    const std::vector<int>& ranks = topology_.mesh(mesh).ranks;
    family.assign(ranks.size(), -1);
    for (int first = 0; first < std::ssize(ranks); ++first) {
      if (family[first] >= 0) continue;
      std::vector<int> group;
      for (int64_t i = 0; i < topology_.Size(axes); ++i) {
        group.push_back(ranks[topology_.WithCoordinate(mesh, first, axes, i)]);
      }
      const auto [entry, is_new] = ring_ids_.emplace(group, static_cast<int>(declared_.size()) + 1);
      if (is_new) declared_.push_back(group);
      for (const int rank : group) family[topology_.Position(mesh, rank)] = entry->second;
    }
    if (!declared_.empty()) module_.set("groups", declared_);
  }
  return family[position];
}

AxisList CollectiveAxes(const Movement& movement) {
  const auto& [how, type, from, to, micro] = movement;
  const auto added = [](const Layout& more, const Layout& fewer) {
    const int dim = LongerDim(more, fewer);
    Require(dim >= 0, "a reshard's `how` does not suit its shardings");
    return more.dims[dim].substr(fewer.dims[dim].size());
  };
  switch (how) {
    case How::kAllReduce:
      return ListOf(from.partial & ~to.partial);
    case How::kAllGather:
      return added(from, to);
    case How::kReduceScatter:
    case How::kAllToAll:
      return added(to, from);
    default:
      return {};
  }
}

Value LowerWithinMesh(const Movement& movement, Value shard, const Topology& topology, int position, int ring_id) {
  const auto& [how, type, from, to, micro] = movement;
  if (how == How::kIdentity) return shard;
  if (how == How::kAllReduce) return AllReduce(shard, ToString(from.reduction), ring_id);
  if (how == How::kMakePartial) {
    // A maximum or minimum of equal values is that value.
    const bool keeps = to.reduction != Reduction::kSum ||
                       topology.Coordinate(to.mesh, position, ListOf(to.partial & ~from.partial)) == 0;
    if (keeps) return shard;
    // The zeros still depend on the shard, so that per-rank passes see the same dependencies on every rank.
    const Value never = Opaque(Zeros(shard.program(), {DType::kBool, {}}));
    return Select(never, shard, Scalar(shard, 0));
  }
  const Box goal = topology.ShardOf(to, type.shape, position, micro);
  if (how == How::kSlice) return Cut(shard, topology.ShardOf(from, type.shape, position, micro), goal);

  // Collectives take equal parts. Short shards come last, so the padding is all at the end, and is cut off afterwards.
  const auto full_length = [&](const Layout& layout, int dim) {
    const int64_t parts = topology.Size(layout.dims[dim]);
    return (type.shape[dim] + parts - 1) / parts;
  };
  const int joined = LongerDim(from, to);
  const int split = LongerDim(to, from);
  if (joined >= 0) shard = Resize(shard, joined, full_length(from, joined));
  if (split >= 0) shard = Resize(shard, split, full_length(to, split) * topology.Size(CollectiveAxes(movement)));
  if (how == How::kAllGather) shard = AllGather(shard, joined, ring_id);
  if (how == How::kReduceScatter) shard = ReduceScatter(shard, split, ToString(from.reduction), ring_id);
  if (how == How::kAllToAll) shard = AllToAll(shard, split, joined, ring_id);
  for (const int dim : {joined, split}) {
    if (dim >= 0) shard = Resize(shard, dim, goal.shape[dim]);
  }
  return shard;
}

Value Accumulate(Value total, Value next, Reduction reduction, bool is_last) {
  const DType dtype = next.dtype();
  if (reduction == Reduction::kSum && IsFloat(dtype) && SizeOf(dtype) < SizeOf(DType::kF32)) {
    next = Cast(next, DType::kF32);
    total = total ? total + next : next;
    return is_last ? Cast(total, dtype) : total;
  }
  if (!total) return next;
  if (reduction == Reduction::kSum) return total + next;
  return reduction == Reduction::kMax ? Maximum(total, next) : Minimum(total, next);
}

// Of the positions that hold one block of the source, the one that serves `destination`. That is the same rank if it
// can be. Otherwise the copies share the work, and a partial value goes to the addend of the same coordinates.
int Transfers::Sender(const Movement& movement, int block, int destination) const {
  const Layout& from = movement.from;
  const int target = movement.to.mesh;
  const int own = topology_.Position(from.mesh, topology_.mesh(target).ranks[destination]);
  const int count = static_cast<int>(topology_.mesh(from.mesh).ranks.size());
  const AxisList partial = ListOf(from.partial);
  const int position = topology_.WithCoordinate(from.mesh, own >= 0 ? own : destination % count, partial,
                                                topology_.Coordinate(target, destination, partial));
  return topology_.WithCoordinate(from.mesh, position, AllDimAxes(from), block);
}

void Transfers::AddSends(const Movement& movement, Value shard) {
  const auto& [how, type, from, to, micro] = movement;
  const int position = topology_.Position(from.mesh, rank_);
  const int block = static_cast<int>(topology_.Coordinate(from.mesh, position, AllDimAxes(from)));
  const Box held = topology_.ShardOf(from, type.shape, position, micro);
  const std::vector<int>& ranks = topology_.mesh(to.mesh).ranks;
  for (int destination = 0; destination < std::ssize(ranks); ++destination) {
    if (ranks[destination] == rank_ || Sender(movement, block, destination) != position) continue;
    if (HandsOnEmptyShard(movement, topology_, block, held, destination)) sends_.push_back({shard, ranks[destination]});
    const Box piece = Intersect(held, topology_.ShardOf(to, type.shape, destination, micro));
    if (ElementCount(piece.shape) > 0) sends_.push_back({Cut(shard, held, piece), ranks[destination]});
  }
}

Transfers::Arrival Transfers::AddReceives(const Movement& movement, Value shard) {
  const auto& [how, type, from, to, micro] = movement;
  const int destination = topology_.Position(to.mesh, rank_);
  const Box wanted = topology_.ShardOf(to, type.shape, destination, micro);
  Arrival arrival{true, {type.dtype, wanted.shape}, Shape(type.rank())};
  Shape last_offsets(type.rank(), -1);
  for (int block = 0; block < topology_.Size(AllDimAxes(from)); ++block) {
    const int position = Sender(movement, block, destination);
    const Box held = topology_.ShardOf(from, type.shape, position, micro);
    const bool is_empty_shard = HandsOnEmptyShard(movement, topology_, block, held, destination);
    const Box piece = is_empty_shard ? held : Intersect(held, wanted);
    if (ElementCount(piece.shape) == 0 && !is_empty_shard) continue;
    for (int dim = 0; dim < type.rank(); ++dim) {
      if (piece.offsets[dim] > last_offsets[dim]) ++arrival.grid[dim];
      last_offsets[dim] = std::max(last_offsets[dim], piece.offsets[dim]);
    }
    const int sender = topology_.mesh(from.mesh).ranks[position];
    arrival.pieces.push_back(sender == rank_ ? Cut(shard, held, piece) : Value());
    if (sender != rank_) receives_.push_back({{type.dtype, piece.shape}, sender});
  }
  return arrival;
}

void Transfers::Add(const Movement& movement, Value shard, const std::string& reason) {
  const size_t messages = sends_.size() + receives_.size();
  if (shard) AddSends(movement, shard);
  arrivals_.push_back(topology_.Position(movement.to.mesh, rank_) < 0 ? Arrival{} : AddReceives(movement, shard));
  if (sends_.size() + receives_.size() > messages) reasons_ += (reasons_.empty() ? "" : "; ") + reason;
}

Values Transfers::Communicate() {
  const AttrGuard reason(program_, "reason", reasons_);
  if (sends_.size() + receives_.size() > 1) return Exchange(program_, sends_, receives_);
  if (!receives_.empty()) return {Recv(program_, receives_[0].type, receives_[0].peer)};
  if (!sends_.empty()) Send(sends_[0].value, sends_[0].peer);
  return {};
}

Values Transfers::Finish() {
  const Values received = Communicate();
  auto next = received.begin();
  Values shards;
  for (Arrival& arrival : arrivals_) {
    Values& pieces = arrival.pieces;
    for (Value& piece : pieces) piece = piece ? piece : *next++;
    for (int dim = arrival.type.rank() - 1; dim >= 0; --dim) {
      const int64_t run = arrival.grid[dim];
      if (run <= 1) continue;
      Values joined;
      for (auto first = pieces.begin(); first != pieces.end(); first += run) {
        joined.push_back(Concat(Values(first, first + run), dim));
      }
      pieces = std::move(joined);
    }
    if (arrival.expected && pieces.empty()) pieces.push_back(Zeros(program_, arrival.type));
    shards.push_back(arrival.expected ? pieces[0] : Value());
  }
  sends_.clear();
  receives_.clear();
  arrivals_.clear();
  reasons_.clear();
  return shards;
}

}  // namespace tandem::partitioner
