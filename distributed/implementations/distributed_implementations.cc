// The standard distributed implementations. Within a type, the order here gives the `impl_idx`: only append.
#include <optional>
#include <utility>
#include <vector>

#include "distributed/implementations/ring_attention.h"
#include "tandem/distributed_implementation.h"
#include "tandem/ops/communication.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/nn.h"

namespace tandem {
namespace {

std::optional<double> FitsIf(bool fits) { return fits ? std::optional(1.0) : std::nullopt; }
std::optional<double> AlwaysFits(const ShardedOp&) { return 1; }

// The bias of a partial sum goes to one addend alone.
Values EmitScale(const ShardedOp& scale) {
  const AxisNames partial = scale.result().sharding.partial;
  return scale.EmitSame(scale.Position(partial) == 0 ? Attrs{} : Attrs{{"bias", 0.0}});
}

// Whether a mesh axis splits the contracted dimensions of a matmul's second operand, or else its columns.
bool SplitsWeight(const ShardedOp& matmul, bool contracted) {
  const Op op = matmul.op();
  const std::vector<AxisNames> dims = matmul.operand(1).sharding.dims;
  const int rank = static_cast<int>(dims.size());
  const int batch_dims = op.get<int>("batch_dims", 0);
  const int contract_dims = op.get<int>("contract_dims", 1);
  const int first = op.get<bool>("transpose_b", false) ? rank - contract_dims : batch_dims;
  for (int dim = batch_dims; dim < rank; ++dim) {
    if (!dims[dim].empty() && contracted == (dim >= first && dim < first + contract_dims)) return true;
  }
  return false;
}

// For ops that look ids up along dimension `dim` of operand 0, which may itself be a part of the vocabulary.
Attrs VocabularyRange(const ShardedOp& lookup, int dim) {
  const Op op = lookup.op();
  return {{"start", op.get<int64_t>("start", 0) + lookup.operand(0).offsets[dim]},
          {"vocabulary", op.get<int64_t>("vocabulary", op.operand(0).dim(dim))}};
}

int LastDim(const ShardedOp& op) { return op.op().operand(0).rank() - 1; }

// Only values of one number a position travel; the logits never do.
Values EmitCrossEntropy(const ShardedOp& op) {
  const Shard logits = op.operand(0);
  const int ring_id = op.RingId(logits.sharding.dims.back());
  const Value local = Build("log_sum_exp", logits.value, {}, {{"dtype", op.op().attr("dtype")}}).result();
  const Value largest = AllReduce(local, "max", ring_id);
  Value picked = Build("pick", logits.value, {op.operand(1).value}, VocabularyRange(op, LastDim(op))).result();
  if (picked.dtype() != local.dtype()) picked = Cast(picked, local.dtype());
  const Values sums = AllReduce(Values{Exp(local - largest), picked}, "sum", ring_id);
  const Value log_sum_exp = Log(sums[0]) + largest;
  return {log_sum_exp - sums[1], log_sum_exp};
}

void AddImplementations(Registrar& registrar) {
  const auto add = [&](DistributedImplementation definition) {
    AddDistributedImplementation(registrar, std::move(definition));
  };
  add({"default", "same_op", AlwaysFits});
  add({"elementwise", "same_op", AlwaysFits});
  add({"scale", "bias_once", AlwaysFits, EmitScale, {Offer::kRule, Offer::kPartial}});

  add({"matmul", "column_parallel", [](const ShardedOp& op) { return FitsIf(SplitsWeight(op, false)); }});
  add({"matmul", "row_parallel", [](const ShardedOp& op) { return FitsIf(SplitsWeight(op, true)); }});

  add({"embedding",
       "vocabulary_parallel",
       AlwaysFits,
       [](const ShardedOp& op) { return op.EmitSame(VocabularyRange(op, 0)); },
       {Offer::kReduceWhole}});
  add({"pick",
       "vocabulary_parallel",
       AlwaysFits,
       [](const ShardedOp& op) { return op.EmitSame(VocabularyRange(op, LastDim(op))); },
       {Offer::kReduceWhole}});
  add({"cross_entropy", "vocabulary_parallel", AlwaysFits, EmitCrossEntropy, {Offer::kSplitWhole}});

  // Their rules are positional, so a shard draws the numbers that the whole tensor has there.
  for (const char* random : {"random_uniform", "random_normal", "dropout"}) add({random, "by_position", AlwaysFits});

  ring::AddRingAttention(registrar);
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) { tandem::AddImplementations(registrar); }
