// Merges all-reduces into buckets, so that the ranks meet less often.
//
//   %ra = all_reduce(%a)            %b = exp(%x)
//   %u = neg(%ra)           =>      %ra, %rb = all_reduce(%a, %b)
//   %b = exp(%x)                    %u = neg(%ra)
//   %rb = all_reduce(%b)
//
// A bucket takes the place of its last member, and what used the earlier ones moves behind it. Other communication
// never moves, and an all-reduce that all of its group put off alike cannot make a wait cycle.
//
// Ranks compile on their own, yet must find the same buckets. So a bucket depends only on the order and sizes of its
// kind of all-reduce and on which communication needs their results: not on the ops in between, nor on other buckets.
// Where only some ranks' communication needs a result, the all-reduce that follows has `starts_bucket` on all of them.
// The fused op reduces each tensor where it lies, so nothing is copied into a bucket.
#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "plugins/passes/common/training_step.h"
#include "tandem/analysis.h"

namespace tandem {
namespace {

// What the members of a bucket share: group, reduction and element type. Not placement, which is each rank's own
// affair.
using Key = std::tuple<int, std::string, DType>;

struct Bucket {
  std::vector<Op> members;
  int64_t bytes = 0;
  // The position of the first communication that needs one of the results.
  size_t deadline = SIZE_MAX;
};

// Whether the group's ranks were given different parts of a model, in which case one may have a dependence between two
// all-reduces that another cannot see.
bool SpansStages(const Module& module, int ring_id) {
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

// None for an op that must stay as it is.
std::optional<Key> KeyOf(Op op) {
  if (!op.is("all_reduce")) return std::nullopt;
  const DType dtype = op.operand(0).dtype();
  for (const Value operand : op.operands()) {
    if (operand.dtype() != dtype || !IsKnown(operand.shape())) return std::nullopt;
  }
  return Key(op.get<int>("ring_id", 0), op.get<std::string>("reduction", "sum"), dtype);
}

// Whether all the members of a group take part in a communication op.
bool InvolvesAll(Op op, int ring_id) {
  const Module module = op.program().module();
  std::vector<int> ranks = module.Group(op.get<int>("ring_id", 0));
  if (op.is("send") || op.is("recv") || op.is("exchange")) {
    const std::vector<int> group = std::exchange(ranks, {module.rank()});
    if (op.has("peer")) ranks.push_back(group[op.get<int>("peer")]);
    for (const char* peers : {"send_peers", "recv_peers"}) {
      for (const int peer : op.get<std::vector<int>>(peers, {})) ranks.push_back(group[peer]);
    }
    // With a third member, one could exchange with all the others while they do not with each other.
    if (module.Group(ring_id).size() > 2) return false;
  }
  std::ranges::sort(ranks);
  return std::ranges::all_of(module.Group(ring_id), [&](int rank) { return std::ranges::binary_search(ranks, rank); });
}

// Those of two members or more.
std::vector<Bucket> FindBuckets(Program program, int64_t max_bytes) {
  const std::vector<Op> ops = program.ops();
  const std::unordered_map<Op, size_t> deadlines = FirstCommunicationNeeding(ops);
  std::vector<Bucket> buckets;
  std::map<Key, size_t> newest;
  // Where each rank has a text of its own, what needs a result on one rank may not on another.
  const bool texts_differ = program.module().get<bool>("per_rank", false);
  for (size_t position = 0; position < ops.size(); ++position) {
    const Op op = ops[position];
    const std::optional<Key> key = KeyOf(op);
    if (texts_differ && op.communicates()) {
      std::erase_if(newest,
                    [&](const auto& open) { return open.first != key && InvolvesAll(op, std::get<0>(open.first)); });
    }
    if (op.is("all_reduce") && op.get<bool>("starts_bucket", false)) {
      std::erase_if(newest, [&](const auto& open) { return std::get<0>(open.first) == op.get<int>("ring_id", 0); });
    }
    if (!key) continue;
    int64_t bytes = 0;
    for (const Value operand : op.operands()) bytes += operand.type().bytes();
    if (bytes > max_bytes) continue;
    const auto fits = [&](const Bucket& open) { return position < open.deadline && bytes <= max_bytes - open.bytes; };
    if (!newest.contains(*key) || !fits(buckets[newest[*key]])) {
      newest[*key] = buckets.size();
      buckets.emplace_back();
    }
    Bucket& bucket = buckets[newest[*key]];
    bucket.members.push_back(op);
    bucket.bytes += bytes;
    bucket.deadline = std::min(bucket.deadline, deadlines.at(op));
  }
  std::map<int, bool> spans_stages;
  std::erase_if(buckets, [&](const Bucket& bucket) {
    const int ring_id = bucket.members[0].get<int>("ring_id", 0);
    if (!spans_stages.contains(ring_id)) spans_stages[ring_id] = SpansStages(program.module(), ring_id);
    return bucket.members.size() < 2 || spans_stages[ring_id];
  });
  return buckets;
}

void Fuse(const Bucket& bucket) {
  const Op last = bucket.members.back();
  Values operands;
  for (const Op member : bucket.members) {
    for (const Value operand : member.operands()) operands.push_back(operand);
  }
  const InsertBefore cursor(last);
  const Op fused = last.program().Create("all_reduce", operands, last.attrs());
  // If ranks do find different buckets, their error then says so.
  fused.set("reason", Str("a bucket of ", bucket.members.size(),
                          " all-reduces, which fuse_all_reduce must find on every rank of the group"));
  fused.set("starts_bucket", bucket.members.front().attr("starts_bucket"));
  int index = 0;
  for (const Op member : bucket.members) {
    if (member.attr("device") != fused.attr("device")) fused.set("device", {});
    if (fused.get<int>("stream", 0) == 0) fused.set("stream", member.attr("stream"));
    for (const Value result : member.results()) result.ReplaceWith(fused.result(index++));
  }
}

// Moves each op that comes too early to right behind the last of its operands' producers. The rest keep their order.
void DelayEarlyUsers(Program program) {
  std::vector<Op> ops = program.ops();
  std::unordered_map<Op, size_t> places;
  for (size_t position = 0; position < ops.size(); ++position) places[ops[position]] = position;
  std::vector<std::vector<Op>> delayed(ops.size());
  for (size_t position = 0; position < ops.size(); ++position) {
    size_t& place = places[ops[position]];
    for (const Value operand : ops[position].operands()) place = std::max(place, places[operand.producer()]);
    if (place > position) delayed[place].push_back(ops[position]);
  }
  for (size_t position = 0; position < ops.size(); ++position) {
    const Op next = ops[position].next();
    for (const Op op : delayed[position]) op.MoveBefore(next);
  }
}

void FuseAllReduces(const PassRun& run) {
  const auto max_bytes = run.option<int64_t>("max_bytes");
  for (const Program program : run.module().programs()) {
    const std::vector<Bucket> buckets = FindBuckets(program, max_bytes);
    for (const Bucket& bucket : buckets) {
      Fuse(bucket);
      for (const Op member : bucket.members) member.Erase();
    }
    DelayEarlyUsers(program);
  }
  if (HasFixedSumOrder(run)) run.ReportNumerics(Numerics::kExact);
}

void CheckOptions(const PassRequest& request) {
  const auto max_bytes = request.option<int64_t>("max_bytes");
  Require(max_bytes > 0, "max_bytes must be positive, not ", max_bytes);
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar,
                  {.name = "fuse_all_reduce",
                   .summary = "Merges all-reduces into buckets, so that the ranks meet less often.",
                   .numerics = tandem::Numerics::kReassociates,
                   .options = {{"max_bytes", 32 << 20, "The most bytes that a bucket holds."}},
                   .kind = tandem::PassKind::kCommunication,
                   .recommended_for = {"cpu", "cuda"},
                   .check = tandem::CheckOptions},
                  tandem::FuseAllReduces);
}
