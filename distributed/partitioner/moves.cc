#include "distributed/partitioner/moves.h"

#include <algorithm>
#include <utility>

namespace tandem::partitioner {
namespace {

constexpr const char* kHowNames[] = {"identity",   "slice",          "make_partial", "accumulate", "join",
                                     "all_reduce", "reduce_scatter", "all_gather",   "all_to_all", "transfer"};

class Planner {
 public:
  Planner(Layout from, const Layout& to, const Shape& shape, const Topology& topology)
      : now_(std::move(from)), to_(to), shape_(shape), topology_(topology) {}

  std::vector<Move> Run() && {
    EndMicroBatches();
    if (now_.mesh != to_.mesh) Transfer();
    while (Slice() || ReduceScatter() || AllReduce() || AllToAll() || AllGather()) {
    }
    if (now_.partial != to_.partial) {
      now_.partial = to_.partial;
      now_.reduction = to_.reduction;
      Record(How::kMakePartial);
    }
    if (now_.micro_dim != to_.micro_dim) {
      now_.micro_dim = to_.micro_dim;
      Record(How::kSlice);
    }
    return std::move(moves_);
  }

 private:
  bool Record(How how) {
    moves_.push_back({how, topology_.Share(now_)});
    return true;
  }

  int rank() const { return static_cast<int>(shape_.size()); }
  // The partial axes that have to be reduced.
  AxisSet pending() const { return now_.partial & ~(now_.reduction == to_.reduction ? to_.partial : 0); }

  // Whether `outer` is a prefix of `inner`, and each of its shards is exactly a run of those of `inner`.
  bool Nests(int dim, const AxisList& outer, const AxisList& inner) const {
    if (!inner.starts_with(outer)) return false;
    const int64_t few = topology_.Size(outer);
    const int64_t many = topology_.Size(inner);
    const int64_t length = shape_[dim];
    return outer.empty() || (length + few - 1) / few == (length + many - 1) / many * (many / few);
  }

  // The longest list on the way from `axes` to the goal that adds only `available` axes. `axes` if there is none.
  AxisList Extend(int dim, const AxisList& axes, AxisSet available) const {
    const AxisList& goal = to_.dims[dim];
    for (AxisList longer = goal; longer.size() > axes.size(); longer.pop_back()) {
      if ((SetOf(longer.substr(axes.size())) & ~available) == 0 && Nests(dim, axes, longer) &&
          Nests(dim, longer, goal)) {
        return longer;
      }
    }
    return axes;
  }

  // Micro-batches stay apart as long as their dimension does not change.
  void EndMicroBatches() {
    if ((now_.partial & Bit(kMicroAxis)) != 0) {
      now_.partial &= ~Bit(kMicroAxis);
      Record(How::kAccumulate);
    }
    const int dim = now_.micro_dim;
    if (dim >= 0 && (dim != to_.micro_dim || now_.dims[dim] != to_.dims[dim])) {
      now_.micro_dim = -1;
      Record(How::kJoin);
    }
  }

  void Transfer() {
    AllReduce();
    now_.mesh = to_.mesh;
    now_.dims = to_.dims;
    Record(How::kTransfer);
  }

  bool Slice() {
    const AxisSet free = ~(now_.split_axes() | now_.partial);
    bool changed = false;
    for (int dim = 0; dim < rank(); ++dim) {
      AxisList longer = Extend(dim, now_.dims[dim], free);
      changed |= longer != now_.dims[dim];
      now_.dims[dim] = std::move(longer);
    }
    return changed && Record(How::kSlice);
  }

  bool ReduceScatter() {
    for (int dim = 0; pending() != 0 && dim < rank(); ++dim) {
      AxisList longer = Extend(dim, now_.dims[dim], pending());
      if (longer == now_.dims[dim]) continue;
      now_.partial &= ~SetOf(longer);
      now_.dims[dim] = std::move(longer);
      return Record(How::kReduceScatter);
    }
    return false;
  }

  bool AllReduce() {
    if (pending() == 0) return false;
    now_.partial &= ~pending();
    return Record(How::kAllReduce);
  }

  // The longest prefix of a dimension's axes from which the goal is reached by splitting alone.
  AxisList Kept(int dim) const {
    AxisList kept = now_.dims[dim];
    while (!Nests(dim, kept, now_.dims[dim]) || !Nests(dim, kept, to_.dims[dim])) kept.pop_back();
    return kept;
  }

  bool AllToAll() {
    for (int source = 0; source < rank(); ++source) {
      const AxisList kept = Kept(source);
      const AxisList moved = now_.dims[source].substr(kept.size());
      for (int dim = 0; !moved.empty() && dim < rank(); ++dim) {
        const AxisList longer = now_.dims[dim] + moved;
        if (dim == source || !Nests(dim, now_.dims[dim], longer) || !Nests(dim, longer, to_.dims[dim])) continue;
        now_.dims[source] = kept;
        now_.dims[dim] = longer;
        return Record(How::kAllToAll);
      }
    }
    return false;
  }

  bool AllGather() {
    for (int dim = 0; dim < rank(); ++dim) {
      AxisList kept = Kept(dim);
      if (kept == now_.dims[dim]) continue;
      now_.dims[dim] = std::move(kept);
      return Record(How::kAllGather);
    }
    return false;
  }

  Layout now_;
  const Layout& to_;
  const Shape& shape_;
  const Topology& topology_;
  std::vector<Move> moves_;
};

}  // namespace

std::string ToString(How how) { return kHowNames[static_cast<int>(how)]; }

How ParseHow(const std::string& name) {
  const auto* found = std::ranges::find(kHowNames, name);
  Require(found != std::end(kHowNames), "unknown kind of reshard '", name, "'");
  return static_cast<How>(found - std::begin(kHowNames));
}

std::vector<Move> PlanMoves(const Layout& from, const Layout& to, const Shape& shape, const Topology& topology) {
  return Planner(from, to, shape, topology).Run();
}

}  // namespace tandem::partitioner
