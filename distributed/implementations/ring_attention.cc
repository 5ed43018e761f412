#include "distributed/implementations/ring_attention.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "distributed/implementations/ring.h"
#include "ops/nn/analysis.h"
#include "ops/nn/composite.h"
#include "ops/nn/whole_weight.h"
#include "tandem/guards.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/reduce.h"
#include "tandem/ops/shape.h"

namespace tandem::ring {
namespace {

// The sequence's dimension in q, k, v and the result, and in a statistic [batch, heads, sequence] such as the
// log-sum-exp.
constexpr int kSequence = 1;
constexpr int kStatisticSequence = 2;

// Null stands for zeros.
void AddTo(Value& total, Value addend) { total = total ? total + addend : addend; }

// Attention over some of the keys. Blocks of 16-bit floats are summed in f32.
struct Attended {
  Value out;
  Value lse;
};

// Of two softmaxes over different keys: the share that each has in the softmax over both, and its log-sum-exp.
struct Shares {
  Shares(Value first_lse, Value second_lse) {
    const Value largest = Maximum(first_lse, second_lse);
    const Value first_sum = Exp(first_lse - largest);
    const Value second_sum = Exp(second_lse - largest);
    const Value sum = first_sum + second_sum;
    first = first_sum / sum;
    second = second_sum / sum;
    lse = largest + Log(sum);
  }

  Value first;
  Value second;
  Value lse;
};

// Multiplies [batch, sequence, heads, head_dim] by a statistic.
Value Weigh(Value x, Value share) { return x * Unsqueeze(Transpose(CastIfNeeded(share, x.dtype()), {0, 2, 1}), 3); }

Attended Merge(const Attended& first, const Attended& second) {
  const Shares shares(first.lse, second.lse);
  const Value kept = Weigh(first.out, shares.first);
  return {kept + Weigh(second.out, shares.second), shares.lse};
}

// A chunk of this rank's queries, and a chunk of keys that they see.
struct Block {
  // Which of this rank's chunks of queries.
  size_t query;
  // The position that the keys started from, and which of its chunks they are.
  int owner;
  size_t key;
  // Whether the two chunks start at one index, so that a query sees only some of the keys.
  bool is_diagonal;
};

// Chunks of k, of v and, for the gradient, of dk and of dv. Each list has the chunks of one position.
using Travellers = std::vector<Values>;

// Which rank works on which chunks of the sequence.
//
// Without `causal`, a rank's shard is its one chunk. With it, late queries see more keys than early ones, so the
// sequence is cut into two chunks for each rank, and a rank takes a chunk and its mirror image. Every rank then has the
// same work in every step of the ring. Of even shards a rank keeps the first half, and swaps the second with one other
// rank before the ring starts.
class Chunks {
 public:
  explicit Chunks(const ShardedOp& op)
      : op_(op.op()),
        ring_(op, op.operand(0).sharding.dims[kSequence]),
        is_causal_(IsCausal(op_)),
        query_shards_(ring_.Shards(op_.operand(0).dim(kSequence))),
        key_shards_(ring_.Shards(op_.operand(1).dim(kSequence))),
        query_chunks_(is_causal_ ? Mirrored(op_.operand(0).dim(kSequence)) : query_shards_),
        key_chunks_(is_causal_ ? Mirrored(op_.operand(1).dim(kSequence)) : key_shards_),
        lse_dtype_((op_.is("attention") ? op_.result(1) : op_.operand(3)).dtype()) {}

  const Ring& ring() const { return ring_; }
  size_t per_rank() const { return is_causal_ ? 2 : 1; }

  // From shards to chunks. Each of `of_queries` runs along the queries, and each of `of_keys` along the keys.
  std::vector<Values> Deal(const Values& of_queries, const Values& of_keys) const {
    std::vector<Redistribution> tensors;
    for (const Value x : of_queries) tensors.push_back({{x}, SequenceOf(x), &query_shards_, &query_chunks_});
    for (const Value x : of_keys) tensors.push_back({{x}, kSequence, &key_shards_, &key_chunks_});
    return Move(tensors, "causal attention gives each rank an early and a late chunk, to balance the work");
  }

  // From chunks to shards of the op's results, in their element types.
  Values Collect(const std::vector<Values>& of_queries, const std::vector<Values>& of_keys) const {
    std::vector<Redistribution> tensors;
    for (const Values& x : of_queries) tensors.push_back({x, SequenceOf(x[0]), &query_chunks_, &query_shards_});
    for (const Values& x : of_keys) tensors.push_back({x, kSequence, &key_chunks_, &key_shards_});
    for (int i = 0; i < op_.result_count(); ++i) {
      for (Value& part : tensors[i].parts) part = CastIfNeeded(part, op_.result(i).dtype());
    }
    Values shards;
    for (const Values& parts : Move(tensors, "causal attention returns its results to their shards")) {
      shards.push_back(parts[0]);
    }
    return shards;
  }

  // Hands the travellers one rank on, and gives those that arrive, which belong to `owner`.
  Travellers Pass(const Travellers& travellers, int direction, int owner) const {
    Values values;
    Shape lengths;
    for (const Values& chunks : travellers) {
      values.insert(values.end(), chunks.begin(), chunks.end());
      for (const Range range : key_chunks_[owner]) lengths.push_back(range.length());
    }
    const AttrGuard reason(values[0].program(), "reason", "attention's keys and values go round the ring");
    const Values received = ring_.Pass(values, kSequence, lengths, direction);
    Travellers arrived(travellers.size());
    for (size_t i = 0; i < received.size(); ++i) arrived[i / per_rank()].push_back(received[i]);
    return arrived;
  }

  // The work that this rank has while it holds the keys of `owner`.
  std::vector<Block> BlocksOf(int owner) const {
    std::vector<Block> blocks;
    for (size_t query = 0; query < per_rank(); ++query) {
      for (size_t key = 0; key < per_rank(); ++key) {
        const int ahead = IndexOf(owner, key) - IndexOf(ring_.Position(), query);
        if (key_chunks_[owner][key].length() == 0 || (is_causal_ && ahead > 0)) continue;
        blocks.push_back({query, owner, key, is_causal_ && ahead == 0});
      }
    }
    return blocks;
  }

  // The operands of blocks. A log-sum-exp of 16 bits is too coarse to merge blocks by, so those are then computed in
  // f32. With a wider one, as `amp` and `fuse_attention` ask for, they keep their 16 bits for a GPU's kernels.
  Values ForBlocks(Values values) const {
    for (Value& value : values) value = SizeOf(lse_dtype_) < 4 ? Widen(value) : value;
    return values;
  }

  Attended Attend(const Block& block, Value q, Value k, Value v) const {
    Attrs attrs = AttrsOf(block);
    if (SizeOf(lse_dtype_) > SizeOf(q.dtype())) attrs.set("lse_dtype", lse_dtype_);
    const Op op = Build("attention", q, {k, v}, attrs);
    return {Widen(op.result(0)), op.result(1)};
  }

  Attrs AttrsOf(const Block& block) const { return {{"causal", block.is_diagonal}, {"scale", op_.attr("scale")}}; }

 private:
  static int SequenceOf(Value x) { return x.rank() == 4 ? kSequence : kStatisticSequence; }

  // Where a position's chunk is among those of the whole sequence.
  int IndexOf(int position, size_t chunk) const {
    return chunk == 0 ? 2 * position : 2 * (ring_.size() - position) - 1;
  }

  // Keys are cut where the queries are, and the last chunk also has the keys that come after every query.
  Distribution Mirrored(int64_t length) const {
    const int64_t count = int64_t{2} * ring_.size();
    const int64_t queries = op_.operand(0).dim(kSequence);
    const auto start_of = [&](int64_t index) {
      return index == count ? length : std::min(length, (index * queries + count - 1) / count);
    };
    Distribution chunks(ring_.size());
    for (int position = 0; position < ring_.size(); ++position) {
      for (const int index : {IndexOf(position, 0), IndexOf(position, 1)}) {
        chunks[position].push_back({start_of(index), start_of(index + 1)});
      }
    }
    return chunks;
  }

  std::vector<Values> Move(const std::vector<Redistribution>& tensors, const char* why) const {
    if (is_causal_) {
      const AttrGuard reason(tensors[0].parts[0].program(), "reason", why);
      return ring_.Redistribute(tensors);
    }
    std::vector<Values> unmoved;
    unmoved.reserve(tensors.size());
    for (const Redistribution& tensor : tensors) unmoved.push_back(tensor.parts);
    return unmoved;
  }

  Op op_;
  Ring ring_;
  bool is_causal_;
  Distribution query_shards_;
  Distribution key_shards_;
  Distribution query_chunks_;
  Distribution key_chunks_;
  DType lse_dtype_;
};

// Takes `keys_and_values` round the ring, and shows `visit` the attention of each block. Gives those that this rank
// holds in the end, which are the next rank's.
Travellers AttendRound(const Chunks& chunks, const Values& q, Travellers keys_and_values,
                       const std::function<void(const Block&, const Attended&)>& visit) {
  const Ring& ring = chunks.ring();
  for (int step = 0; step < ring.size(); ++step) {
    const Values k = chunks.ForBlocks(keys_and_values[0]);
    const Values v = chunks.ForBlocks(keys_and_values[1]);
    // The exchange comes first, so that it can overlap this step's blocks.
    if (step + 1 < ring.size()) keys_and_values = chunks.Pass(keys_and_values, 1, ring.Position(-step - 1));
    for (const Block& block : chunks.BlocksOf(ring.Position(-step))) {
      visit(block, chunks.Attend(block, q[block.query], k[block.key], v[block.key]));
    }
  }
  return keys_and_values;
}

Values EmitAttention(const ShardedOp& op) {
  const Chunks chunks(op);
  const std::vector<Values> dealt = chunks.Deal({op.operand(0).value}, {op.operand(1).value, op.operand(2).value});
  Values out(chunks.per_rank());
  Values lse(chunks.per_rank());
  AttendRound(chunks, chunks.ForBlocks(dealt[0]), {dealt[1], dealt[2]}, [&](const Block& block, const Attended& next) {
    const size_t i = block.query;
    const Attended merged = out[i] ? Merge({out[i], lse[i]}, next) : next;
    out[i] = merged.out;
    lse[i] = merged.lse;
  });
  return chunks.Collect({out, lse}, {});
}

// The gradient of a score is its weight times (the weight's gradient - c), where c is the mean of the gradients of all
// the query's weights, by those weights, less the gradient of the log-sum-exp. `attention_grad` on a block takes that
// mean over the block's keys alone. So a first round finds each block's own mean and log-sum-exp. The second round
// gives each block its share of the result's gradient, and the difference between the means as its log-sum-exp's
// gradient.
class RingGradient {
 public:
  explicit RingGradient(const ShardedOp& op) : chunks_(op), dq_(chunks_.per_rank()) {
    Values of_queries = {op.operand(0).value, op.operand(3).value, op.operand(4).value};
    if (const int dlse = AttentionGradOperands(op.op()).dlse; dlse >= 0) of_queries.push_back(op.operand(dlse).value);
    const std::vector<Values> dealt = chunks_.Deal(of_queries, {op.operand(1).value, op.operand(2).value});
    q_ = chunks_.ForBlocks(dealt[0]);
    // With 16 bits it is too coarse to give the weights, and the first round computes it again.
    if (SizeOf(of_queries[1].dtype()) >= 4) lse_ = dealt[1];
    dout_ = chunks_.ForBlocks(dealt[2]);
    if (of_queries.size() > 3) dlse_ = chunks_.ForBlocks(dealt[3]);
    travellers_ = {dealt[of_queries.size()], dealt[of_queries.size() + 1]};
  }

  Values Emit() {
    FindMeans();
    DifferentiateBlocks();
    return chunks_.Collect({dq_}, {travellers_[kDk], travellers_[kDv]});
  }

 private:
  static constexpr size_t kK = 0, kV = 1, kDk = 2, kDv = 3;

  using BlockKey = std::array<size_t, 3>;
  static BlockKey KeyOf(const Block& block) { return {block.query, static_cast<size_t>(block.owner), block.key}; }

  // Of one block, for each query and head.
  struct Statistics {
    Value lse;
    Value mean;
  };

  Value ShareOf(const BlockKey& key) const { return Exp(blocks_.at(key).lse - lse_[key[0]]); }

  void FindMeans() {
    const bool has_lse = !lse_.empty();
    lse_.resize(chunks_.per_rank());
    travellers_ = AttendRound(chunks_, q_, travellers_, [&](const Block& block, const Attended& attended) {
      const Value mean = Transpose(Sum(attended.out * Widen(dout_[block.query]), {3}), {0, 2, 1});
      blocks_[KeyOf(block)] = {attended.lse, CastIfNeeded(mean, attended.lse.dtype())};
      Value& lse = lse_[block.query];
      if (!has_lse) lse = lse ? Shares(lse, attended.lse).lse : attended.lse;
    });
    means_.resize(chunks_.per_rank());
    Values totals(chunks_.per_rank());
    for (const auto& [key, own] : blocks_) {
      const Value share = ShareOf(key);
      AddTo(totals[key[0]], share);
      AddTo(means_[key[0]], share * own.mean);
    }
    for (size_t i = 0; i < totals.size(); ++i) means_[i] = means_[i] / WholeWeight(totals[i], lse_[i]);
  }

  // The keys go back the way that they came, and their gradients with them, so that both end where the keys started.
  void DifferentiateBlocks() {
    const Ring& ring = chunks_.ring();
    travellers_.resize(kDv + 1, Values(chunks_.per_rank()));
    for (int step = 1; step <= ring.size(); ++step) {
      const Values k = chunks_.ForBlocks(travellers_[kK]);
      const Values v = chunks_.ForBlocks(travellers_[kV]);
      for (const Block& block : chunks_.BlocksOf(ring.Position(step))) DifferentiateBlock(block, k, v);
      for (size_t key = 0; key < chunks_.per_rank(); ++key) {
        if (travellers_[kDk][key]) continue;
        travellers_[kDk][key] = Widen(Zeros(k[key].program(), k[key].type()));
        travellers_[kDv][key] = Widen(Zeros(v[key].program(), v[key].type()));
      }
      if (step < ring.size()) travellers_ = chunks_.Pass(travellers_, -1, ring.Position(step + 1));
    }
  }

  void DifferentiateBlock(const Block& block, const Values& k, const Values& v) {
    const size_t i = block.query;
    const Statistics& own = blocks_.at(KeyOf(block));
    const Value share = ShareOf(KeyOf(block));
    const Value dout = CastIfNeeded(Weigh(Widen(dout_[i]), share), dout_[i].dtype());
    Value excess = own.mean - means_[i];
    if (!dlse_.empty()) excess = excess + dlse_[i];
    const Op op = Build("attention_grad", q_[i], {k[block.key], v[block.key], own.lse, dout, share * excess},
                        chunks_.AttrsOf(block));
    AddTo(dq_[i], Widen(op.result(0)));
    AddTo(travellers_[kDk][block.key], Widen(op.result(1)));
    AddTo(travellers_[kDv][block.key], Widen(op.result(2)));
  }

  const Chunks chunks_;
  // These have a value for each of this rank's chunks of queries. `dlse_` may be empty.
  Values q_;
  Values lse_;
  Values dout_;
  Values dlse_;
  Values means_;
  Values dq_;
  std::map<BlockKey, Statistics> blocks_;
  Travellers travellers_;
};

// The same axes must split the queries and the keys, and none may split a head. With a mask, or with `nan_to_zero`, the
// log-sum-exp does not give a block's share.
std::optional<double> RingCost(const ShardedOp& attention) {
  const Op op = attention.op();
  if (IsMasked(op) || op.get<bool>("nan_to_zero", false)) return std::nullopt;
  const AxisNames axes = attention.operand(0).sharding.dims[kSequence];
  for (int i = 0; i < 3; ++i) {
    const std::vector<AxisNames> dims = attention.operand(i).sharding.dims;
    if (axes.empty() || dims[kSequence] != axes || !dims[3].empty()) return std::nullopt;
    if (op.operand(i).dim(kSequence) == 0) return std::nullopt;
  }
  return 1;
}

}  // namespace

void AddRingAttention(Registrar& registrar) {
  const auto emit_gradient = [](const ShardedOp& op) { return RingGradient(op).Emit(); };
  AddDistributedImplementation(registrar, {"attention", "ring", RingCost, EmitAttention, {Offer::kSplitWhole}});
  AddDistributedImplementation(registrar, {"attention_grad", "ring", RingCost, emit_gradient, {Offer::kSplitWhole}});
}

}  // namespace tandem::ring
