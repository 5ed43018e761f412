// Questions about a program's effects, dependencies and live values. Value::users answers those about uses.
#ifndef TANDEM_ANALYSIS_H_
#define TANDEM_ANALYSIS_H_

#include <algorithm>
#include <cstdint>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "tandem/ir.h"

namespace tandem {

// Whether its results follow from its operands and attributes alone, and nothing else comes of it. Such an op may be
// moved, repeated or dropped. Random ops are pure too.
inline bool IsPure(Op op) { return !op.has_effect() && !op.is("input") && !op.is("read"); }

// Whether erasing it changes nothing. An input is never dead, as callers feed it.
inline bool IsDead(Op op) {
  if (op.has_effect() || op.is("input")) return false;
  for (int i = 0, count = op.result_count(); i < count; ++i) {
    if (op.result(i).use_count() > 0) return false;
  }
  return true;
}

// Whether one could stand for the other if their elements were equal: they have one type, and are the same shard of
// wholes of one shape.
inline bool SameLayout(Value a, Value b) {
  for (const char* name : {"shard", "global_shape", "offsets"}) {
    if (a.attr(name) != b.attr(name)) return false;
  }
  return a.type() == b.type();
}

// For each of `ops`, which are a whole program's, the position of the first communication that needs its results,
// however indirectly. It is SIZE_MAX if there is none.
inline std::unordered_map<Op, size_t> FirstCommunicationNeeding(const std::vector<Op>& ops) {
  std::unordered_map<Op, size_t> positions;
  for (const Op op : ops) positions[op] = SIZE_MAX;
  for (size_t position = ops.size(); position-- > 0;) {
    const size_t needed_at = ops[position].communicates() ? position : positions[ops[position]];
    for (const Value operand : ops[position].operands()) {
      size_t& first = positions[operand.producer()];
      first = std::min(first, needed_at);
    }
  }
  return positions;
}

// The order of a program's ops at one moment. It knows nothing of later changes.
class Dependencies {
 public:
  explicit Dependencies(Program program) : ops_(program.ops()) {
    positions_.reserve(ops_.size());
    for (const Op op : ops_) positions_.emplace(op, static_cast<int64_t>(positions_.size()));
  }

  const std::vector<Op>& ops() const { return ops_; }
  int64_t position(Op op) const {
    const auto found = positions_.find(op);
    Require(found != positions_.end(), op, " was not in the program when it was analysed");
    return found->second;
  }

  // Whether data flows from `earlier` to `later`, through any ops. Takes time for the ops between the two only.
  bool DependsOn(Op later, Op earlier) const {
    const std::vector<Op> needed = Ancestors({later}, position(earlier));
    return later != earlier && !needed.empty() && needed.front() == earlier;
  }

  // `roots` and the ops that they need, in program order, from position `first` on.
  std::vector<Op> Ancestors(const std::vector<Op>& roots, int64_t first = 0) const {
    return Reach(roots, [&](Op op) { return position(op) >= first; }, Producers);
  }
  // `roots` and the ops that need them, in program order.
  std::vector<Op> Descendants(const std::vector<Op>& roots) const {
    return Reach(roots, [](Op) { return true; }, Users);
  }

  // Whether `op` may go just before `target` (null: to the end): after its operands, before its users, and, if it has
  // an effect, past no other op that has one.
  bool CanMoveBefore(Op op, Op target) const {
    const int64_t from = position(op);
    const int64_t to = target ? position(target) : static_cast<int64_t>(ops_.size());
    for (const Op producer : Producers(op)) {
      if (position(producer) >= to) return false;
    }
    for (const Op user : Users(op)) {
      if (position(user) < to) return false;
    }
    if (!op.has_effect()) return true;
    return std::none_of(ops_.begin() + std::min(from + 1, to), ops_.begin() + std::max(from, to),
                        [](Op passed) { return passed.has_effect(); });
  }

 private:
  static std::vector<Op> Producers(Op op) {
    std::vector<Op> producers;
    for (const Value operand : op.operands()) producers.push_back(operand.producer());
    return producers;
  }
  static std::vector<Op> Users(Op op) {
    std::vector<Op> users;
    for (const Value result : op.results()) {
      for (const Op user : result.users()) users.push_back(user);
    }
    return users;
  }

  template <class Within>
  std::vector<Op> Reach(std::vector<Op> pending, const Within& within, std::vector<Op> (*neighbours)(Op)) const {
    std::unordered_set<Op> seen;
    std::vector<Op> reached;
    while (!pending.empty()) {
      const Op op = pending.back();
      pending.pop_back();
      if (!within(op) || !seen.insert(op).second) continue;
      reached.push_back(op);
      for (const Op neighbour : neighbours(op)) pending.push_back(neighbour);
    }
    std::sort(reached.begin(), reached.end(), [this](Op a, Op b) { return position(a) < position(b); });
    return reached;
  }

  std::vector<Op> ops_;
  std::unordered_map<Op, int64_t> positions_;
};

// When values are live, if ops run in their order and no two values share memory. A value lives from its producer to
// its last user, both included; one that is fetched or assigned lives to the end.
class Liveness {
 public:
  explicit Liveness(Program program) : order_(program), live_bytes_(order_.ops().size() + 1) {
    for (const Op op : order_.ops()) {
      for (const Value value : op.results()) {
        int64_t last = order_.position(op);
        for (const Op user : value.users()) {
          const bool kept = user.is("output") || user.is("assign");
          last = std::max(last, order_.position(kept ? order_.ops().back() : user));
        }
        last_uses_.emplace(value, last);
        const Type type = value.type();
        const auto bytes = IsKnown(type.shape) ? static_cast<int64_t>(type.bytes()) : 0;
        live_bytes_[order_.position(op)] += bytes;
        live_bytes_[last + 1] -= bytes;
      }
    }
    for (size_t i = 1; i < live_bytes_.size(); ++i) live_bytes_[i] += live_bytes_[i - 1];
  }

  // The last op during which the value is live.
  Op LastUse(Value value) const {
    order_.position(value.producer());
    return order_.ops()[last_uses_.at(value)];
  }
  bool IsLiveAt(Value value, Op op) const {
    return order_.position(value.producer()) <= order_.position(op) && order_.position(op) <= last_uses_.at(value);
  }
  // Values with unknown dimensions count as empty.
  int64_t BytesLiveAt(Op op) const { return live_bytes_[order_.position(op)]; }
  int64_t PeakBytes() const { return *std::max_element(live_bytes_.begin(), live_bytes_.end()); }

 private:
  Dependencies order_;
  std::unordered_map<Value, int64_t> last_uses_;
  std::vector<int64_t> live_bytes_;
};

}  // namespace tandem

#endif  // TANDEM_ANALYSIS_H_
