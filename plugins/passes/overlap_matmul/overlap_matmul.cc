// Overlaps a tensor-parallel product with its communication. Both are cut into one chunk for each rank, and the chunks
// go round a ring, so that one is multiplied while the next is on its way. On rank 0 of 2:
//
//   %x = all_gather(%x0)              %x1 = exchange(%x0) {stream = 1}
//   %y = matmul(%x, %w)        =>     %y0 = matmul(%x0, %w)
//                                     %y1 = matmul(%x1, %w)
//                                     %y = concat(%y0, %y1)
//
//   %p = matmul(%x, %w)               %p1 = matmul(%x1, %w)       # %x0 and %x1 are slices of %x.
//   %y = reduce_scatter(%p)    =>     %q0 = exchange(%p1) {stream = 1}
//                                     %p0 = matmul(%x0, %w)
//                                     %y = add(%q0, %p0)
//
// An all_reduce becomes the second ring and an all_gather. The gathers of weights and the sums of their gradients are
// those of data parallelism, and are left to the passes that bucket them.
//
// All members of a group must make the same choice, so it depends only on the collective's own sizes and on the kinds
// of the ops next to it.
#include <algorithm>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "plugins/passes/common/communication.h"
#include "plugins/passes/overlap_matmul/products.h"
#include "tandem/collectives.h"
#include "tandem/ops/communication.h"
#include "tandem/ops/elementwise.h"
#include "tandem/reorder.h"
#include "tandem/rewrite.h"

namespace tandem {
namespace {

// One axis of a tensor, cut among the members of a group as the partitioner cuts it: short and empty chunks come last.
struct Ring {
  GroupMember self;
  int axis;
  int64_t length;
  // The length of a chunk that is not short.
  int64_t full_length;
  int stream;

  Span SpanOf(int position) const {
    return {axis, std::min(position * full_length, length), std::min((position + 1) * full_length, length)};
  }

  // Sends a chunk to the next member, and gives the chunk `position` that the previous one sends.
  Value Pass(Value chunk, int position) const {
    Type arriving = chunk.type();
    arriving.shape[axis] = SpanOf(position).length();
    const Value arrived =
        Exchange(chunk.program(), {{chunk, self.Neighbor(1)}}, {{arriving, self.Neighbor(-1)}}, self.ring_id)[0];
    arrived.producer().set("stream", stream);
    arrived.producer().set("reason", "a step of a ring, which overlap_matmul must make on every rank of the group");
    return arrived;
  }
};

// The axis that gives the most equal chunks. Of equals it is the first, whose chunks are the least scattered in memory.
int MostEvenAxis(const Shape& shape, int64_t parts) {
  const auto longest_share = [&](int64_t length) {
    const int64_t longest = (length + parts - 1) / parts;
    return static_cast<double>(longest) / static_cast<double>(length);
  };
  return static_cast<int>(std::ranges::min_element(shape, {}, longest_share) - shape.begin());
}

bool AddsPadding(Op op, int axis) {
  return op.is("pad") && NormalizeAxis(op.get<int64_t>("axis"), op.result().rank()) == axis &&
         op.get<int64_t>("before", 0) == 0 && op.get("value", 0.0) == 0;
}

// A slice that takes a shard does not count, though the first rank's starts at 0 too.
bool DropsPadding(Op op, int axis) {
  if (!op.is("slice") || NormalizeAxis(op.get<int64_t>("axis"), op.result().rank()) != axis) return false;
  const Shape shape = op.result().shape();
  return op.get<int64_t>("start") == 0 && op.result().get<Shape>("global_shape", shape)[axis] == shape[axis];
}

// The partitioner leaves one where a value already has the sharding that is asked for.
bool IsIdleReshard(Op op) {
  return op.is("opaque") && op.get<std::string>("impl_type", "") == "reshard" && SameLayout(op.operand(0), op.result());
}

// A sum over ranks of products.
struct SumMatch {
  Op collective;
  // This rank's addend, without its padding.
  Value addend;
  Ring ring;
};

// A product that can take a gathered operand in chunks.
struct GatherMatch {
  Op collective;
  Op product;
  int operand;
  Ring ring;
};

// Finds all the matches before anything changes, since the rings' ops come in another order on each rank.
class Matcher {
 public:
  Matcher(Program program, int64_t min_bytes)
      : order_(program),
        deadlines_(FirstCommunicationNeeding(order_.ops())),
        min_bytes_(std::max<int64_t>(min_bytes, 1)),
        stream_(CommunicationStream(order_.ops())) {
    const auto gradient_sums = FindGradientSums(program);
    for (const Op op : order_.ops()) {
      if (SumsOverRanks(op) && IsWorthARing(op) && !gradient_sums.contains(op.result())) MatchSum(op);
    }
    for (const Op op : order_.ops()) {
      if (op.is("all_gather") && IsWorthARing(op) && !IsStored(op.operand(0))) MatchGather(op);
    }
  }

  std::vector<SumMatch> sums;
  std::vector<GatherMatch> gathers;

 private:
  bool IsWorthARing(Op collective) const {
    if (collective.operand_count() != 1 || GroupMemberOf(collective).group_size == 1) return false;
    const Value whole = collective.is("all_gather") ? collective.result() : collective.operand(0);
    return whole.rank() > 0 && KnownBytes(whole) >= min_bytes_;
  }

  void MatchSum(Op op) {
    if (op.get<std::string>("reduction", "sum") != "sum") return;
    const GroupMember self = GroupMemberOf(op);
    Value addend = op.operand(0);
    const int axis = op.is("reduce_scatter") ? OperandAxes(op)[0] : MostEvenAxis(addend.shape(), self.group_size);
    const int64_t full_length = (addend.dim(axis) + self.group_size - 1) / self.group_size;
    if (op.is("reduce_scatter") && AddsPadding(addend.producer(), axis)) addend = addend.producer().operand(0);
    const std::vector<Op> products = ProductsIn(addend);
    if (products.empty()) return;
    taken_.insert(products.begin(), products.end());
    sums.push_back({op, addend, {self, axis, addend.dim(axis), full_length, stream_}});
  }

  // The ring will stand where the product does, so no communication before that may need the gathered tensor.
  void MatchGather(Op op) {
    const int axis = OperandAxes(op)[0];
    Value whole = op.result();
    if (whole.use_count() == 1 && DropsPadding(whole.users()[0], axis)) whole = whole.users()[0].result();
    while (whole.use_count() == 1 && IsIdleReshard(whole.users()[0])) whole = whole.users()[0].result();
    std::vector<Op> users = whole.users();
    std::ranges::sort(users, {}, [&](Op user) { return order_.position(user); });
    for (const Op user : users) {
      if (!user.is("matmul") || std::cmp_greater(order_.position(user), deadlines_.at(op))) continue;
      const int operand = user.operand(0) == whole ? 0 : 1;
      const Op other = user.operand(1 - operand).producer();
      if (ResultAxis(user, operand, axis) < 0 || other == op || order_.DependsOn(other, op)) continue;
      if (!taken_.insert(user).second) continue;
      gathers.push_back(
          {op, user, operand, {GroupMemberOf(op), axis, whole.dim(axis), op.operand(0).dim(axis), stream_}});
      return;
    }
  }

  const Dependencies order_;
  const std::unordered_map<Op, size_t> deadlines_;
  const int64_t min_bytes_;
  const int stream_;
  // A product is in one ring at most.
  std::unordered_set<Op> taken_;
};

// New ops go before `op`, and are placed as computation is by default.
struct RingGuard : InsertBefore {
  explicit RingGuard(Op op) : InsertBefore(op) {
    op.program().set("stream", {});
    op.program().set("device", {});
  }
};

void OverlapSum(const SumMatch& match) {
  const auto& [collective, addend, ring] = match;
  const RingGuard cursor(collective);
  Value sum = ChunkOf(addend, ring.SpanOf(ring.self.Neighbor(-1)));
  for (int step = 2; step <= ring.self.group_size; ++step) {
    const int position = ring.self.Neighbor(-step);
    const Value arrived = ring.Pass(sum, position);
    sum = arrived + ChunkOf(addend, ring.SpanOf(position));
  }
  if (sum.dim(ring.axis) < ring.full_length) sum = Pad(sum, ring.axis, 0, ring.full_length - sum.dim(ring.axis));
  if (collective.is("all_reduce")) sum = Cut(AllGather(sum, ring.axis, ring.self.ring_id), {ring.axis, 0, ring.length});
  collective.ReplaceWith({sum});
}

void OverlapGather(const GatherMatch& match) {
  const auto& [collective, product, operand, ring] = match;
  const int result_axis = ResultAxis(product, operand, ring.axis);
  const Value whole = product.operand(operand);
  const RingGuard cursor(product);
  Values chunks(ring.self.group_size);
  Values products(ring.self.group_size);
  chunks[ring.self.position] = Cut(collective.operand(0), {ring.axis, 0, ring.SpanOf(ring.self.position).length()});
  for (int step = 0; step < ring.self.group_size; ++step) {
    const int position = ring.self.Neighbor(-step);
    const int next = ring.self.Neighbor(-step - 1);
    if (next != ring.self.position) chunks[next] = ring.Pass(chunks[position], next);
    const Span span = ring.SpanOf(position);
    products[position] = ChunkOfProduct(product, {result_axis, span.start, span.stop}, operand, chunks[position]);
  }
  product.result().ReplaceWith(Concat(products, result_axis));
  whole.ReplaceWith(Concat(chunks, ring.axis));
  for (Op unused = whole.producer(); unused != collective;) std::exchange(unused, unused.operand(0).producer()).Erase();
  collective.Erase();
}

void OverlapMatMuls(const PassRun& run) {
  const Program main = run.module().main();
  if (TextsDiffer(run.module())) return;
  std::unordered_set<Op> dead_before;
  std::ranges::copy_if(main.ops(), std::inserter(dead_before, dead_before.end()), IsDead);
  const Matcher matches(main, run.option<int64_t>("min_bytes"));
  for (const SumMatch& match : matches.sums) OverlapSum(match);
  for (const GatherMatch& match : matches.gathers) OverlapGather(match);
  SinkEarlyUsers(main);
  EraseDeadOps(main, [&](Op op) { return !dead_before.contains(op); });
}

void CheckOptions(const PassRequest& request) {
  const auto min_bytes = request.option<int64_t>("min_bytes");
  Require(min_bytes >= 0, "min_bytes must be 0 or more, not ", min_bytes);
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar,
                  {.name = "overlap_matmul",
                   .summary = "Overlaps tensor-parallel products with their communication, in a ring.",
                   .numerics = tandem::Numerics::kReassociates,
                   .options = {{"min_bytes", 0, "A collective of a smaller tensor stays as it is."}},
                   .kind = tandem::PassKind::kCommunication,
                   .before = {"overlap_communication"},
                   .check = tandem::CheckOptions},
                  tandem::OverlapMatMuls);
}
