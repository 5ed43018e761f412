// Gives each rank only the part of a sum over ranks that it goes on to use.
//
//   %r = all_reduce(%p)                                   =>    %s = reduce_scatter(%p) {axis = 1}
//   %s = slice(%r) {axis = 1, start = ..., stop = ...}
//
// In a global program it also makes such slices. Between two tensor-parallel layers, every rank of a group repeats the
// same norms, dropouts and additions on a whole sum; these are split along the sequence instead, as in Megatron-LM.
// That only changes shardings, and the partitioner adds the reduce-scatter before and the all-gather after.
#include <algorithm>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "plugins/passes/common/training_step.h"
#include "tandem/ops/communication.h"
#include "tandem/sharding_rule.h"

namespace tandem {
namespace {

void ScatterIfSliced(Op all_reduce) {
  if (!all_reduce.is("all_reduce") || all_reduce.result_count() != 1 || all_reduce.result().use_count() != 1) return;
  const Value sum = all_reduce.result();
  const Op slice = sum.users()[0];
  if (!slice.is("slice") || !IsKnown(sum.shape())) return;

  const Module module = sum.program().module();
  const int ring_id = all_reduce.get<int>("ring_id", 0);
  const std::vector<int> group = module.Group(ring_id);
  const int64_t member = std::ranges::find(group, module.rank()) - group.begin();
  const int axis = NormalizeAxis(slice.get<int64_t>("axis"), sum.rank());
  const int64_t length = slice.result().dim(axis);
  if (length * std::ssize(group) != sum.dim(axis) || slice.get<int64_t>("start") != member * length) return;

  const InsertBefore cursor(all_reduce);
  slice.ReplaceWith(
      {ReduceScatter(all_reduce.operand(0), axis, all_reduce.get<std::string>("reduction", "sum"), ring_id)});
  all_reduce.Erase();
}

// What a pass has added since completion may have none, and is replicated.
Sharding ShardingOf(Value value) {
  return value.has("shard") ? value.get<Sharding>("shard") : Sharding{"", std::vector<AxisNames>(value.rank())};
}

// Whether the op does the same to each element of an operand of this shape.
bool KeepsLayout(Op op, const Shape& shape) {
  return (op.is_elementwise() || op.is("reshard")) && op.result().shape() == shape;
}

std::optional<ShardingRule> RuleOf(Op op) {
  if (!op.is("reshard")) return FindShardingRule(op);
  ShardingRule identity;
  identity.operands = identity.results = {identity.AddFactors(op.result().shape())};
  return identity;
}

// A dimension of a value, and the mesh axis that is to split it.
struct Cut {
  Value value;
  int dim;
  std::string axis;
};

class Splitter {
 public:
  explicit Splitter(Program program) : program_(program), batch_axes_(BatchAxes(program)) {}

  void Run() {
    for (const Op op : program_.ops()) {
      if (op.result_count() != 1 || !op.result().has("shard") || split_ops_.contains(op)) continue;
      for (const std::string& axis : AxesOfPendingSums(op)) {
        const int dim = splits_.contains(op.result()) ? -1 : ChooseDim(op.result(), axis);
        if (dim >= 0) Spread({op.result(), dim, axis});
      }
    }
    GatherForOtherOps();
  }

 private:
  struct Split {
    Cut cut;
    Attr whole_sharding;
  };

  // The mesh axes over which the op's result will be all-reduced.
  AxisNames AxesOfPendingSums(Op op) const {
    const Sharding result = ShardingOf(op.result());
    std::optional<ShardingRule> rule;
    AxisNames axes;
    for (int i = 0; i < op.operand_count(); ++i) {
      if (splits_.contains(op.operand(i))) continue;
      const Sharding operand = ShardingOf(op.operand(i));
      for (size_t dim = 0; dim < operand.dims.size(); ++dim) {
        for (const std::string& axis : operand.dims[dim]) {
          if (axis == "micro" || UsesAxis(result, axis) || Contains(axes, axis)) continue;
          if (!rule) rule = FindShardingRule(op);
          if (!rule) return {};
          const auto reduces = [&](int factor) { return rule->factor_kinds[factor] == FactorKind::kReduction; };
          if (std::ranges::any_of(rule->operands[i][dim], reduces)) axes.push_back(axis);
        }
      }
    }
    return axes;
  }

  // The dimension along which the program slices the sum, if it does. Failing that the sequence, or else the rows; but
  // -1 for a sum over the batch, such as a gradient.
  int ChooseDim(Value sum, const std::string& axis) const {
    constexpr int kMaxLookAhead = 16;
    Value next = sum;
    for (int step = 0; step < kMaxLookAhead && next.use_count() == 1; ++step) {
      const Op user = next.users()[0];
      if (!KeepsLayout(user, sum.shape())) break;
      next = user.result();
      const Sharding sharding = ShardingOf(next);
      // The partitioner scatters a sum for its only user by itself.
      const bool is_scattered = step == 0 && !sum.has("annotated");
      for (int dim = 0; dim < sum.rank(); ++dim) {
        if (Contains(sharding.dims[dim], axis)) return is_scattered ? -1 : dim;
      }
    }
    if (Contains(batch_axes_, axis)) return -1;
    // The last dimension holds the features, which norms need whole.
    const Sharding sharding = ShardingOf(sum);
    for (int dim = sum.rank() - 2; dim >= 0; --dim) {
      if (sum.dim(dim) > 1 && !Contains(sharding.dims[dim], "micro")) return dim;
    }
    return -1;
  }

  // Splits all the ops that can be reached from the sum without meeting one that uses the axis.
  void Spread(const Cut& sum) {
    bool used = false;
    for (const Op user : sum.value.users()) used |= TrySplit(user, sum) || TakesSplit(user, sum);
    if (used) SplitValue(sum);
    while (!pending_.empty()) {
      const Cut cut = pending_.back();
      pending_.pop_back();
      if (!splits_.contains(cut.value)) {
        TrySplit(cut.value.producer(), cut);
        continue;
      }
      for (const Op user : cut.value.users()) TrySplit(user, cut);
    }
  }

  bool TakesSplit(Op op, const Cut& cut) const {
    return split_ops_.contains(op) ||
           (KeepsLayout(op, cut.value.shape()) && Contains(ShardingOf(op.result()).dims[cut.dim], cut.axis));
  }

  // `cut` is of one of the op's operands or results.
  bool TrySplit(Op op, const Cut& cut) {
    if (split_ops_.contains(op) || op.has_effect() || IsUpdate(op)) return false;
    Values tensors = op.operands();
    for (const Value result : op.results()) tensors.push_back(result);
    const auto stands_in_the_way = [&](Value value) {
      return !value.has("shard") || (!splits_.contains(value) && UsesAxis(ShardingOf(value), cut.axis));
    };
    const std::optional<ShardingRule> rule =
        std::ranges::any_of(tensors, stands_in_the_way) ? std::nullopt : RuleOf(op);
    if (!rule) return false;

    std::vector<ShardingRule::TensorFactors> factors = rule->operands;
    factors.insert(factors.end(), rule->results.begin(), rule->results.end());
    const std::vector<int> wanted = factors[std::ranges::find(tensors, cut.value) - tensors.begin()][cut.dim];
    if (wanted.size() != 1 || rule->factor_kinds[wanted[0]] == FactorKind::kWhole) return false;
    std::vector<Cut> cuts;
    for (size_t i = 0; i < tensors.size(); ++i) {
      for (int dim = 0; dim < std::ssize(factors[i]); ++dim) {
        if (std::ranges::count(factors[i][dim], wanted[0]) == 0) continue;
        if (factors[i][dim] != wanted) return false;
        cuts.push_back({tensors[i], dim, cut.axis});
      }
    }
    split_ops_.insert(op);
    for (const Cut& other : cuts) {
      if (other.value.producer() == op) SplitValue(other);
      if (other.value.producer() == op || !splits_.contains(other.value)) pending_.push_back(other);
    }
    return true;
  }

  void SplitValue(const Cut& cut) {
    if (!splits_.try_emplace(cut.value, Split{cut, cut.value.attr("shard")}).second) return;
    Sharding sharding = ShardingOf(cut.value);
    AxisNames& axes = sharding.dims[cut.dim];
    // Micro-batches come last.
    axes.insert(std::ranges::find(axes, "micro"), cut.axis);
    cut.value.set("shard", sharding.ToAttr());
    cut.value.set("annotated", {});
  }

  void GatherForOtherOps() const {
    std::unordered_map<Value, Value> gathered;
    for (const Op op : program_.ops()) {
      for (int i = 0; i < op.operand_count() && !op.is("output"); ++i) {
        const auto split = splits_.find(op.operand(i));
        if (split == splits_.end() || TakesSplit(op, split->second.cut)) continue;
        const InsertBefore cursor(op);
        Value& whole = gathered[split->first];
        if (!whole) whole = ReshardTo(split->first, split->second.whole_sharding);
        op.set_operand(i, whole);
      }
    }
  }

  const Program program_;
  const AxisNames batch_axes_;
  std::unordered_set<Op> split_ops_;
  std::unordered_map<Value, Split> splits_;
  std::vector<Cut> pending_;
};

void SplitSequences(const PassRun& run) {
  const Module module = run.module();
  if (module.get<bool>("per_rank", false)) {
    // Without that attribute, the other ranks may run this very text, and so take the same slice.
    for (const Op op : module.main().ops()) {
      if (!op.is_erased()) ScatterIfSliced(op);
    }
    if (HasFixedSumOrder(run)) run.ReportNumerics(Numerics::kExact);
  } else if (!IsWrittenPerRank(module)) {
    Splitter(module.main()).Run();
  }
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar,
                  {.name = "sequence_parallel",
                   .summary = "Turns all-reduces into reduce-scatters, and splits the ops that follow them.",
                   .stage = "complete",
                   .numerics = tandem::Numerics::kReassociates,
                   .order = 1,
                   .kind = tandem::PassKind::kCommunication},
                  tandem::SplitSequences);
}
