// Sends gradients as 8-bit integers, with a scale for each block of them, and carries what that loses over to the next
// step. Integers of different scales cannot be added on the way, so each rank sums one part of the tensor itself:
//
//   %g = all_reduce(%own)    =>    quantize %own, plus the last step's error
//                                  all_to_all, so that each rank has all the addends of its part
//                                  restore and sum them
//                                  quantize the sum, plus the last step's error
//                                  all_gather, and restore
//
// A reduce_scatter ends after the sum. Every rank restores the same integers, so the replicas of a weight stay equal.
#include <string>
#include <unordered_map>
#include <vector>

#include "plugins/passes/common/communication.h"
#include "plugins/passes/compress_gradients/blocks.h"
#include "tandem/collectives.h"
#include "tandem/ops/communication.h"
#include "tandem/sharding.h"

namespace tandem {
namespace {

// With what it makes up for, one rounding moves an element by at most 1/127 of its block's largest. That is at most
// 6.3% of the block's norm, and usually about 1%. An all-reduce rounds twice, and the two errors are independent.
constexpr double kApproximation = 0.09;

bool IsWorthCompressing(const Type& type, int64_t members, int64_t min_elements) {
  if (members == 1 || !IsFloat(type.dtype) || !IsKnown(type.shape) || type.elements() < min_elements) return false;
  return members * BlocksInAPart(type, members) * (kBlockSize + SizeOf(ScaleType(type.dtype))) < type.bytes();
}

// Such as "ranks4_dp2_tp2". Ranks that are not in their usual order are listed too.
std::string LayoutName(const Module& module) {
  std::string name = Str("ranks", module.world_size());
  for (const Mesh& mesh : Meshes(module)) {
    for (size_t i = 0; i < mesh.axes.size(); ++i) name += Str("_", mesh.axes[i], mesh.sizes[i]);
    if (std::ranges::is_sorted(mesh.ranks)) continue;
    for (const int rank : mesh.ranks) name += Str("_", rank);
  }
  return name;
}

// The name has the layout and the shape in it, so that errors from a checkpoint of another layout are not loaded. Ranks
// that hold copies of a weight would get different ones, and the copies would part.
std::string ErrorVariable(const std::string& weight, const char* kind, Value blocks) {
  const Module module = blocks.program().module();
  std::string name = Str("compress_gradients.", weight, ".", kind, "_error.", LayoutName(module), ".", blocks.dim(0),
                         "x", blocks.dim(1));
  while (module.FindVariable(name)) name += "_";
  return name;
}

// Builds the results of `sum` at `indices`, whose operands have one element type. `weight` is the first one's variable.
Values CompressedSums(Op sum, const std::vector<int>& indices, const std::string& weight) {
  const GroupMember self = GroupMemberOf(sum);
  const bool scatters = sum.is("reduce_scatter");
  const std::vector<int> axes = scatters ? OperandAxes(sum) : std::vector<int>();
  Values parts;
  Shape block_counts;
  for (const int i : indices) {
    const Value x = AsType(sum.operand(i), ScaleType(sum.operand(i).dtype()));
    parts.push_back(scatters ? ScatteredBlocks(x, axes[i], self.group_size) : FlatBlocks(x, self.group_size));
    block_counts.push_back(parts.back().dim(1));
  }
  const Value addends = parts.size() == 1 ? parts[0] : Concat(parts, 1);
  const Quantized sent = QuantizeWithFeedback(addends, ErrorVariable(weight, "addend", addends));
  const Quantized arrived{AllToAll(sent.codes, 0, 0, self.ring_id), AllToAll(sent.scales, 0, 0, self.ring_id)};
  Value total = Sum(arrived.Restore(), {0}, /*keep_dims=*/true);
  if (sum.get<std::string>("reduction", "sum") == "mean") total = total / self.group_size;
  if (!scatters) {
    const Quantized own = QuantizeWithFeedback(total, ErrorVariable(weight, "sum", total));
    const Values all = AllGather({own.codes, own.scales}, {0, 0}, self.ring_id);
    total = Quantized{all[0], all[1]}.Restore();
  }
  Values results = parts.size() == 1 ? Values{total} : Split(total, 1, block_counts);
  for (size_t k = 0; k < indices.size(); ++k) results[k] = FromBlocks(results[k], sum.result(indices[k]).type());
  return results;
}

// Builds the results of `sum` at `indices` as they were, in a smaller op.
Values PlainSums(Op sum, const std::vector<int>& indices) {
  const std::vector<int> all_axes = sum.has("axes") ? OperandAxes(sum) : std::vector<int>();
  Values operands;
  std::vector<int> axes;
  for (const int i : indices) {
    operands.push_back(sum.operand(i));
    if (!all_axes.empty()) axes.push_back(all_axes[i]);
  }
  Attrs attrs = sum.attrs();
  if (!axes.empty()) attrs.set("axes", axes);
  return sum.program().Create(sum.name(), operands, attrs).results();
}

// `sum` may be a bucket, which holds other tensors too. Its gradients then travel together.
void Compress(Op sum, const std::unordered_map<Value, std::string>& weights, int64_t min_elements) {
  const int members = GroupMemberOf(sum).group_size;
  std::vector<int> compressed;
  std::vector<int> plain;
  for (int i = 0; i < sum.operand_count(); ++i) {
    const Type type = sum.operand(i).type();
    const bool suits = weights.contains(sum.result(i)) && IsWorthCompressing(type, members, min_elements) &&
                       (compressed.empty() || type.dtype == sum.operand(compressed[0]).dtype());
    (suits ? compressed : plain).push_back(i);
  }
  if (compressed.empty()) return;

  const InsertBefore cursor(sum);
  Values results(sum.result_count());
  const auto take = [&](const std::vector<int>& indices, const Values& sums) {
    for (size_t k = 0; k < indices.size(); ++k) results[indices[k]] = sums[k];
  };
  if (!plain.empty()) take(plain, PlainSums(sum, plain));
  take(compressed, CompressedSums(sum, compressed, weights.at(sum.result(compressed[0]))));
  sum.ReplaceWith(results);
}

void CompressGradients(const PassRun& run) {
  const Program main = run.module().main();
  if (TextsDiffer(run.module())) return;
  const auto weights = FindGradientSums(main);
  for (const Op op : main.ops()) {
    if (SumsOverRanks(op)) Compress(op, weights, run.option<int64_t>("min_elements"));
  }
}

void CheckOptions(const PassRequest& request) {
  const auto min_elements = request.option<int64_t>("min_elements");
  Require(min_elements >= 0, "min_elements must be 0 or more, not ", min_elements);
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar,
                  {.name = "compress_gradients",
                   .summary = "Sends gradients in 8 bits, and adds what that loses to the next step's.",
                   .numerics = tandem::Numerics::kApproximates,
                   .options = {{"min_elements", 1024, "A gradient with fewer elements on a rank is sent as it is."}},
                   .kind = tandem::PassKind::kCommunication,
                   .after = {"fuse_all_reduce", "fuse_reduce_scatter"},
                   .before = {"overlap_communication"},
                   .check = tandem::CheckOptions,
                   .approximation = tandem::kApproximation},
                  tandem::CompressGradients);
}
