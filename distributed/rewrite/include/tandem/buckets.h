// Merging collectives into buckets, in a way on which all the ranks of a group agree.
//
//   %ra = all_reduce(%a)            %b = exp(%x)
//   %u = neg(%ra)           =>      %ra, %rb = all_reduce(%a, %b)
//   %b = exp(%x)                    %u = neg(%ra)
//   %rb = all_reduce(%b)
//
// A bucket takes the place of one of its members, and other communication never moves. So the ranks meet at fewer of
// the points at which they met before, which cannot make a wait cycle.
//
// Ranks compile on their own, yet must find the same buckets. Where shards are uneven, their programs differ in shapes,
// and in the pads and slices round a collective, but the collective's own sizes are equal on all members. So a bucket
// depends only on the order and sizes of its kind of collective, and on their dependences on other communication: not
// on the ops in between, nor on other buckets. Where only some ranks' communication needs a result, the collective that
// follows has `starts_bucket` on all of them.
#ifndef TANDEM_BUCKETS_H_
#define TANDEM_BUCKETS_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "tandem/analysis.h"
#include "tandem/collectives.h"
#include "tandem/guards.h"
#include "tandem/reorder.h"
#include "tandem/sharding.h"

namespace tandem {

enum class BucketPlace : uint8_t {
  // A bucket runs where its last member was, and the users of the others move down.
  kLast,
  // A bucket runs where its first member was, and the producers of the others' operands move up. In a module with the
  // attribute `per_rank`, where one rank's operands say nothing of another's, this counts as kLast.
  kFirst,
};

struct BucketPolicy {
  // The name of the pass, for the error that ranks give if they do find different buckets.
  std::string pass;
  // "all_reduce", "all_gather" or "reduce_scatter".
  std::string op;
  // The most bytes in a bucket. A tensor counts whole: after it is gathered, or before it is scattered.
  int64_t max_bytes = 32 << 20;
  BucketPlace place = BucketPlace::kLast;
  // The members of a bucket have one group, reduction and element type, and also one key if this is given. An op with
  // no key stays as it is. The key must be the same on all ranks, so it must not depend on the shape of a shard.
  std::function<std::optional<std::string>(Op)> key = nullptr;
};

namespace internal {

// Whether the group's ranks were given different parts of a model, in which case one may have a dependence between two
// collectives that another cannot see.
inline bool SpansStages(const Module& module, int ring_id) {
  const auto stage_axis = module.get<Attrs>("pipeline", {}).get<std::string>("axis", "pp");
  const std::vector<int> group = module.Group(ring_id);
  for (const Mesh& mesh : Meshes(module)) {
    const int axis = module.has("pipeline") ? mesh.AxisIndex(stage_axis) : -1;
    // Ranks outside the mesh are at stage 0.
    std::unordered_map<int, int64_t> stages;
    const int64_t stride = axis < 0 ? 1 : DenseStrides(mesh.sizes)[axis];
    int64_t index = 0;
    for (const int rank : mesh.ranks) stages[rank] = 1 + (axis < 0 ? 0 : index++ / stride % mesh.sizes[axis]);
    for (const int rank : group) {
      if (stages[rank] != stages[group.front()]) return true;
    }
  }
  return false;
}

// Whether all the members of a group take part in a communication op.
inline bool InvolvesAll(Op op, int ring_id) {
  const Module module = op.program().module();
  const std::vector<int> members = module.Group(ring_id);
  std::vector<int> ranks = module.Group(op.get<int>("ring_id", 0));
  if (op.is("send") || op.is("recv") || op.is("exchange")) {
    // With a third member, one could exchange with all the others while they do not with each other.
    if (members.size() > 2) return false;
    const std::vector<int> group = std::exchange(ranks, {module.rank()});
    if (op.has("peer")) ranks.push_back(group[op.get<int>("peer")]);
    for (const char* peers : {"send_peers", "recv_peers"}) {
      for (const int peer : op.get<std::vector<int>>(peers, {})) ranks.push_back(group[peer]);
    }
  }
  std::sort(ranks.begin(), ranks.end());
  return std::all_of(members.begin(), members.end(),
                     [&](int rank) { return std::binary_search(ranks.begin(), ranks.end(), rank); });
}

// For each of `ops`, the position right after the last communication that it needs, however indirectly, or else 0.
inline std::unordered_map<Op, size_t> AfterCommunicationNeeded(const std::vector<Op>& ops) {
  std::unordered_map<Op, size_t> needed;
  std::unordered_map<Op, size_t> available;
  for (size_t position = 0; position < ops.size(); ++position) {
    size_t& own = needed[ops[position]];
    for (const Value operand : ops[position].operands()) own = std::max(own, available[operand.producer()]);
    available[ops[position]] = ops[position].communicates() ? position + 1 : own;
  }
  return needed;
}

class BucketFinder {
 public:
  BucketFinder(Program program, const BucketPolicy& policy)
      : module_(program.module()),
        policy_(policy),
        ops_(program.ops()),
        texts_differ_(module_.get<bool>("per_rank", false)),
        hoists_(policy.place == BucketPlace::kFirst && !texts_differ_),
        limits_(hoists_ ? AfterCommunicationNeeded(ops_) : FirstCommunicationNeeding(ops_)) {}

  bool hoists() const { return hoists_; }

  // Gives the members of each bucket that has two or more.
  std::vector<std::vector<Op>> Find() {
    for (size_t position = 0; position < ops_.size(); ++position) {
      const std::optional<Key> key = KeyOf(ops_[position]);
      CloseBucketsAt(ops_[position], key);
      if (key) Add(position, *key);
    }
    std::vector<std::vector<Op>> found;
    std::map<int, bool> spans_stages;
    for (const Bucket& bucket : buckets_) {
      const int ring_id = bucket.members[0].get<int>("ring_id", 0);
      if (spans_stages.count(ring_id) == 0) spans_stages[ring_id] = SpansStages(module_, ring_id);
      if (bucket.members.size() > 1 && !spans_stages[ring_id]) found.push_back(bucket.members);
    }
    return found;
  }

 private:
  // The group, the reduction, the element type and the policy's key. Not placement, which is each rank's own affair.
  using Key = std::tuple<int, std::string, DType, std::string>;

  struct Bucket {
    // The position of the first member.
    size_t start;
    // The position of the first communication that needs one of the results.
    size_t deadline = SIZE_MAX;
    int64_t bytes = 0;
    std::vector<Op> members = {};
  };

  // None for an op that must stay as it is.
  std::optional<Key> KeyOf(Op op) const {
    if (!op.is(policy_.op)) return std::nullopt;
    const DType dtype = op.operand(0).dtype();
    for (int i = 0; i < op.operand_count(); ++i) {
      if (op.operand(i).dtype() != dtype || !IsKnown(op.operand(i).shape())) return std::nullopt;
    }
    const std::optional<std::string> own = policy_.key ? policy_.key(op) : std::string();
    if (!own) return std::nullopt;
    return Key(op.get<int>("ring_id", 0), op.get<std::string>("reduction", "sum"), dtype, *own);
  }

  void CloseBucketsAt(Op op, const std::optional<Key>& key) {
    if (!op.communicates()) return;
    const bool starts_bucket = op.is(policy_.op) && op.get<bool>("starts_bucket", false);
    for (auto open = open_.begin(); open != open_.end();) {
      const int ring_id = std::get<0>(open->first);
      // Where each rank has a text of its own, this op may need the bucket's results on another rank.
      const bool closes = (texts_differ_ && open->first != key && InvolvesAll(op, ring_id)) ||
                          (starts_bucket && ring_id == op.get<int>("ring_id", 0));
      open = closes ? open_.erase(open) : std::next(open);
    }
  }

  void Add(size_t position, const Key& key) {
    const Op op = ops_[position];
    int64_t bytes = 0;
    for (const Value whole : op.is("all_gather") ? op.results() : op.operands()) bytes += whole.type().bytes();
    if (bytes > policy_.max_bytes) return;
    const auto fits = [&](const Bucket& open) {
      return bytes <= policy_.max_bytes - open.bytes &&
             (hoists_ ? limits_.at(op) <= open.start : position < open.deadline);
    };
    if (open_.count(key) == 0 || !fits(buckets_[open_[key]])) {
      open_[key] = buckets_.size();
      buckets_.push_back({position});
    }
    Bucket& bucket = buckets_[open_[key]];
    bucket.members.push_back(op);
    bucket.bytes += bytes;
    if (!hoists_) bucket.deadline = std::min(bucket.deadline, limits_.at(op));
  }

  const Module module_;
  const BucketPolicy& policy_;
  const std::vector<Op> ops_;
  const bool texts_differ_;
  const bool hoists_;
  // By op, how far up or else how far down it can move without taking other communication along.
  const std::unordered_map<Op, size_t> limits_;
  std::vector<Bucket> buckets_;
  // By key, the bucket that can take more members.
  std::map<Key, size_t> open_;
};

// Replaces the members by one op, which stands and is set up like the member `place`.
inline Op MergeBucket(const std::vector<Op>& members, Op place, const std::string& pass) {
  Values operands;
  std::vector<int> axes;
  for (const Op member : members) {
    for (const Value operand : member.operands()) operands.push_back(operand);
    for (const int axis : member.is("all_reduce") ? std::vector<int>() : OperandAxes(member)) axes.push_back(axis);
  }
  Attrs attrs = place.attrs();
  attrs.set("axis", {});
  if (!axes.empty()) attrs.set("axes", axes);
  attrs.set("starts_bucket", members.front().attr("starts_bucket"));
  attrs.set("reason", Str("a bucket of ", members.size(), " ", place.name(), " ops, which ", pass,
                          " must find on every rank of the group"));
  const InsertBefore cursor(place);
  const Op merged = place.program().Create(place.name(), operands, attrs);
  int index = 0;
  for (const Op member : members) {
    if (member.attr("device") != merged.attr("device")) merged.set("device", {});
    if (merged.get<int>("stream", 0) == 0) merged.set("stream", member.attr("stream"));
    for (const Value result : member.results()) result.ReplaceWith(merged.result(index++));
  }
  return merged;
}

}  // namespace internal

// Merges one kind of collective into buckets, and gives the new ops. Each has its members' operands and results, in
// their order. Groups that span the stages of a pipeline are left alone.
inline std::vector<Op> MergeIntoBuckets(Program program, const BucketPolicy& policy) {
  Require(policy.op == "all_reduce" || policy.op == "all_gather" || policy.op == "reduce_scatter", "'", policy.op,
          "' cannot be merged into buckets; use all_reduce, all_gather or reduce_scatter");
  Require(policy.max_bytes > 0, "max_bytes must be positive, not ", policy.max_bytes);
  internal::BucketFinder finder(program, policy);
  std::vector<Op> merged;
  for (const std::vector<Op>& members : finder.Find()) {
    merged.push_back(internal::MergeBucket(members, finder.hoists() ? members.front() : members.back(), policy.pass));
    for (const Op member : members) member.Erase();
  }
  if (!merged.empty()) finder.hoists() ? HoistLateProducers(program) : SinkEarlyUsers(program);
  return merged;
}

}  // namespace tandem

#endif  // TANDEM_BUCKETS_H_
