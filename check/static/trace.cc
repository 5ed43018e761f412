#include "check/static/trace.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "check/static/fingerprint.h"

namespace tandem::harness::static_check {
namespace {

constexpr std::string_view kStandardOps[] = {"all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce",
                                             "all_to_all", "barrier",    "send",           "recv",      "exchange"};

enum Direction : uint8_t { kCollective, kOutgoing, kIncoming };

// A tensor's way through an op. Either end may be null.
struct Passage {
  Value operand;
  Value result;
  int peer = -1;
  Direction direction = kCollective;
  // The number of its elements, if it is only a part of the tensor.
  std::optional<int64_t> count = {};

  Origins::Key Key(const Group& group, bool is_operand, const std::string& name) const {
    return {direction == kCollective ? group.key : peer, direction, is_operand, name};
  }
};

bool IsForeign(Op op) { return std::ranges::find(kStandardOps, op.name()) == std::end(kStandardOps); }
bool IsUnevenAllToAll(Op op) { return op.is("all_to_all") && op.has("send_sizes"); }
bool IsPairwise(Op op) { return op.is("exchange") || op.has("peer") || IsUnevenAllToAll(op); }

// It sends a message to each member, and receives one from each.
std::vector<Passage> PassagesOfUnevenAllToAll(Op op, const Group& group) {
  Shape part = op.operand(0).shape();
  const int axis = NormalizeAxis(op.get<int64_t>("split_axis", 0), op.operand(0).rank());
  std::vector<Passage> passages;
  for (int peer = 0; const int64_t size : op.get<Shape>("send_sizes")) {
    part[axis] = size;
    passages.push_back({op.operand(0), {}, group.RankAt(peer++), kOutgoing, ElementCount(part)});
  }
  for (int peer = 0; const int64_t size : op.get<Shape>("recv_sizes")) {
    part[axis] = size;
    passages.push_back({{}, op.result(), group.RankAt(peer++), kIncoming, ElementCount(part)});
  }
  return passages;
}

std::vector<Passage> PassagesOf(Op op, const Group& group) {
  if (IsUnevenAllToAll(op)) return PassagesOfUnevenAllToAll(op, group);
  std::vector<Passage> passages;
  if (op.is("exchange")) {
    int index = 0;
    for (const int peer : op.get<std::vector<int>>("send_peers", {})) {
      passages.push_back({op.operand(index++), {}, group.RankAt(peer), kOutgoing});
    }
    index = 0;
    for (const int peer : op.get<std::vector<int>>("recv_peers", {})) {
      passages.push_back({{}, op.result(index++), group.RankAt(peer), kIncoming});
    }
  } else if (IsPairwise(op)) {
    const int peer = group.RankAt(op.get<int>("peer"));
    for (const Value result : op.results()) passages.push_back({{}, result, peer, kIncoming});
    if (passages.empty() && op.operand_count() > 0) passages.push_back({op.operand(0), {}, peer, kOutgoing});
  } else if (!IsForeign(op)) {
    for (int i = 0; i < op.operand_count(); ++i) passages.push_back({op.operand(i), op.result(i)});
    // Only the root's operand means anything.
    if (op.is("broadcast")) passages[0].operand = {};
  }
  return passages;
}

std::string NameOf(const Passage& passage) {
  if (!passage.operand || !passage.result) return (passage.operand ? passage.operand : passage.result).name();
  std::string operand = passage.operand.name();
  return IsChosenName(operand) ? operand : passage.result.name();
}

std::string SettingsOf(Op op, const Group& group) {
  std::string text;
  if (op.is("all_reduce") || op.is("reduce_scatter") || op.is("reduce")) {
    text = Str(" (", op.get<std::string>("reduction", "sum"), ")");
  }
  if (op.is("broadcast") || op.is("reduce")) text += Str(" rooted at rank ", group.RankAt(op.get<int>("root")));
  if (op.get("dynamic_shape", false)) text += " with dynamic_shape";
  return text;
}

using Found = std::vector<const Origins::Origin*>;

// Looks through what a pass puts between a tensor and its collective: casts, reshapes, and the concat of a bucket.
Found OriginsOfOperand(const Passage& passage, const Group& group, const Origins& origins) {
  constexpr int kMostOpsBetween = 8;
  Found found;
  std::vector<std::pair<Value, int>> pending = {{passage.operand, 0}};
  bool joined = false;
  while (!pending.empty()) {
    const auto [value, depth] = pending.back();
    pending.pop_back();
    if (const Origins::Origin* origin = origins.Find(passage.Key(group, true, value.name()))) {
      if (origin->number < 0) return {};
      found.push_back(origin);
      continue;
    }
    const Op producer = value.producer();
    const bool joins = producer.is("concat") && !std::exchange(joined, true);
    if (depth == kMostOpsBetween || producer.communicates() || (producer.operand_count() != 1 && !joins)) return {};
    for (int i = producer.operand_count(); i-- > 0;) pending.emplace_back(producer.operand(i), depth + 1);
  }
  return found;
}

void SetOrigins(Part& part, const Found& found) {
  for (const Origins::Origin* origin : found) {
    part.origins.push_back(origin->number);
    part.origin_names.push_back(origin->name);
  }
}

}  // namespace

const Group& Groups::Of(Op op) {
  const int ring_id = op.get<int>("ring_id", 0);
  const auto [entry, is_new] = by_ring_id_.try_emplace(ring_id);
  Group& group = entry->second;
  if (!is_new || ring_id == 0) return group;
  group.ranks = module_.Group(ring_id);
  if (std::ssize(group.ranks) == module_.world_size() && std::ranges::is_sorted(group.ranks)) group.ranks.clear();
  for (const int rank : group.ranks) group.key = static_cast<int64_t>(Mix(group.key, rank));
  return group;
}

Origins::Origins(Program program, Groups& groups) {
  std::map<Key, int> counts;
  for (Op op = program.first(); op; op = op.next()) {
    if (!op.communicates()) continue;
    const Group& group = groups.Of(op);
    for (const Passage& passage : PassagesOf(op, group)) {
      const Origin origin{counts[passage.Key(group, false, "")]++, NameOf(passage)};
      if (passage.result) origins_.emplace(passage.Key(group, false, passage.result.name()), origin);
      if (!passage.operand) continue;
      const auto [entry, is_new] = origins_.emplace(passage.Key(group, true, passage.operand.name()), origin);
      if (!is_new) entry->second.number = -1;
    }
  }
}

const Origins::Origin* Origins::Find(const Key& key) const {
  const auto found = origins_.find(key);
  return found == origins_.end() ? nullptr : &found->second;
}

std::vector<TracedCall> Trace(Program program, Groups& groups, const Origins& origins) {
  std::vector<TracedCall> calls;
  // By part, in order: what its operand and its result say that it is.
  std::vector<std::pair<Found, const Origins::Origin*>> evidence;
  std::map<const Origins::Origin*, int> uses;
  for (Op op = program.first(); op; op = op.next()) {
    if (!op.communicates()) continue;
    const Group& group = groups.Of(op);
    Call call{std::string(op.name()), ToString(op), SettingsOf(op, group), IsPairwise(op), IsForeign(op)};
    for (const Passage& passage : PassagesOf(op, group)) {
      const Type type = (passage.operand ? passage.operand : passage.result).type();
      call.parts.push_back({type.dtype, passage.count.value_or(type.elements()), passage.peer,
                            passage.direction == kOutgoing, NameOf(passage)});
      evidence.emplace_back(passage.operand ? OriginsOfOperand(passage, group, origins) : Found(),
                            passage.result ? origins.Find(passage.Key(group, false, passage.result.name())) : nullptr);
      for (const Origins::Origin* origin : evidence.back().first) ++uses[origin];
    }
    calls.push_back({std::move(call), &group});
  }
  auto next = evidence.begin();
  for (TracedCall& traced : calls) {
    for (Part& part : traced.call.parts) {
      const auto& [of_operand, of_result] = *next++;
      // A rank may find two of its operands equal, as empty shards are, and then sends one of them twice.
      if (!of_operand.empty() && std::ranges::all_of(of_operand, [&](auto* origin) { return uses[origin] == 1; })) {
        SetOrigins(part, of_operand);
      } else if (of_result != nullptr) {
        SetOrigins(part, {of_result});
      }
    }
  }
  return calls;
}

}  // namespace tandem::harness::static_check
