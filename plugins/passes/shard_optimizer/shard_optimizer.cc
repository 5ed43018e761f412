// ZeRO: splits what data parallelism would copy to every rank. It only changes shardings, once completion has settled
// the rest, and the partitioner adds the communication.
//
//   stage   split over the batch's axes      a step then has
//   1       the update, and its state        all_reduce of the gradient; all_gather of the new weight
//   2       and the gradient                 reduce_scatter in place of the all_reduce
//   3       and the weight                   all_gather before the forward ops, and again before the backward ones
#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "plugins/passes/common/training_step.h"
#include "tandem/ops/elementwise.h"

namespace tandem {
namespace {

// The variable's sharding, with those of `batch_axes` that it lacks on the dimension that leaves the smallest shard.
std::optional<Sharding> SplitFurther(Value variable, const std::vector<Mesh>& meshes, AxisNames batch_axes) {
  auto sharding = variable.get<Sharding>("shard");
  const Mesh& mesh = *std::ranges::find(meshes, sharding.mesh, &Mesh::name);
  std::erase_if(batch_axes, [&](const auto& axis) { return mesh.AxisSize(axis) == 1 || UsesAxis(sharding, axis); });
  const auto parts_of = [&](const AxisNames& axes) {
    int64_t parts = 1;
    for (const std::string& axis : axes) parts *= mesh.AxisSize(axis);
    return parts;
  };
  const int64_t parts = parts_of(batch_axes);
  int best = -1;
  double best_share = 1;
  for (int dim = 0; dim < variable.rank() && variable.type().elements() > 0; ++dim) {
    const int64_t length = variable.dim(dim);
    // An uneven split does not nest in another.
    if (!sharding.dims[dim].empty() && length % (parts_of(sharding.dims[dim]) * parts) != 0) continue;
    const int64_t longest = (length + parts - 1) / parts;
    const double share = static_cast<double>(longest) / static_cast<double>(length);
    if (share >= best_share) continue;
    best = dim;
    best_share = share;
  }
  if (best < 0) return std::nullopt;
  sharding.dims[best].insert(sharding.dims[best].end(), batch_axes.begin(), batch_axes.end());
  return sharding;
}

// Whether the gradient is also summed over an axis that `split` lacks. Its one sum then becomes two. A partial sum may
// pass through any number of linear ops, so this looks back as far as the ops that sum over the ranks of `split`.
bool IsSummedBeyond(Value gradient, const Sharding& split) {
  Values pending = gradient.producer().operands();
  std::unordered_set<Value> seen;
  while (!pending.empty()) {
    const Value value = pending.back();
    pending.pop_back();
    if (!seen.insert(value).second || !value.has("shard")) continue;
    const auto sharding = value.get<Sharding>("shard");
    AxisNames axes = sharding.partial;
    for (const AxisNames& dim : sharding.dims) axes.insert(axes.end(), dim.begin(), dim.end());
    if (std::ranges::any_of(axes, [&](const auto& axis) { return !UsesAxis(split, axis); })) return true;
    if (axes.size() == sharding.partial.size())
      std::ranges::copy(value.producer().operands(), std::back_inserter(pending));
  }
  return false;
}

// The elementwise ops around a weight's assignment that work on tensors of its shape: the optimizer, and what clips or
// unscales the gradient.
struct Update {
  // Adds the ops to `claimed`, and leaves out those that are there.
  Update(Op assign, std::unordered_set<Op>& claimed) {
    const Shape shape = assign.operand(0).shape();
    const auto claim = [&](Op op) {
      const bool fits = op.is_elementwise() && (!IsBackward(op) || op.is("cast")) && op.result().shape() == shape;
      if (fits && claimed.insert(op).second) ops.push_back(op);
      return fits;
    };
    claim(assign.operand(0).producer());
    for (size_t next = 0; next < ops.size();) {
      const Op op = ops[next++];
      for (const Value operand : op.operands()) {
        if (operand.shape() != shape || claim(operand.producer()) || !IsBackward(operand.producer())) continue;
        if (std::ranges::count(gradients, operand) > 0) continue;
        gradients.push_back(operand);
        for (const Op user : operand.users()) claim(user);
      }
      for (const Value result : op.results()) {
        for (const Op user : result.users()) {
          if (!claim(user) && user.is("assign") && user != assign) state.push_back(user.get<std::string>("name"));
        }
      }
    }
  }

  std::vector<Op> ops;
  Values gradients;
  // The other variables that it assigns.
  std::vector<std::string> state;
};

class Sharder {
 public:
  Sharder(const Module& module, int64_t stage) : module_(module), stage_(stage) {
    for (const Op op : module.main().ops()) {
      if (op.is("read")) reads_[op.get<std::string>("name")].push_back(op.result());
    }
    for (const Op op : module.startup().ops()) {
      if (op.is("assign")) initial_values_[op.get<std::string>("name")] = op.operand(0);
    }
  }

  void Run() {
    const std::vector<Mesh> meshes = Meshes(module_);
    const AxisNames batch_axes = BatchAxes(module_.main());
    for (const Op op : module_.main().ops()) {
      if (!op.is("assign")) continue;
      const Value variable = module_.FindVariable(op.get<std::string>("name"));
      if (!variable.get<bool>("trainable", false) || !variable.has("shard")) continue;
      if (const auto split = SplitFurther(variable, meshes, batch_axes)) SplitUpdate(op, variable, split->ToAttr());
    }
    GatherWeights();
  }

  // Whether a sum is now taken in parts, as a norm of what was whole is.
  bool splits_a_sum() const { return splits_a_sum_; }

 private:
  void SplitUpdate(Op assign, Value weight, const Attr& split) {
    const Update update(assign, update_ops_);
    if (update.gradients.empty() || (stage_ == 1 && update.state.empty())) return;
    for (const Op op : update.ops) {
      for (const Value result : op.results()) SplitValue(result, split);
    }
    for (const std::string& name : update.state) {
      if (!module_.FindVariable(name).get<bool>("trainable", false)) SplitVariable(name, split);
    }
    for (const Value gradient : update.gradients) {
      if (stage_ == 1) {
        gradient.set("annotated", true);
        continue;
      }
      splits_a_sum_ |= IsSummedBeyond(gradient, Sharding::FromAttr(split));
      const InsertAfter cursor(gradient.producer());
      const Value part = ReshardTo(gradient, split);
      gradient.ReplaceWith(part);
      SplitValue(part, split);
    }
    if (stage_ < 3) return;
    for (const Value read : reads_[weight.name()]) whole_shardings_[read] = read.attr("shard");
    SplitVariable(weight.name(), split);
  }

  void SplitValue(Value value, const Attr& split) {
    value.set("shard", split);
    for (const Op user : value.users()) splits_a_sum_ |= !user.is_elementwise() && user.result_count() > 0;
  }

  void SplitVariable(const std::string& name, const Attr& split) {
    module_.FindVariable(name).set("shard", split);
    for (const Value read : reads_[name]) read.set("shard", split);
    if (const Value initial = initial_values_[name]; initial && initial.use_count() == 1) initial.set("shard", split);
  }

  // Gives the model its weights as it had them, for as short a time as possible.
  void GatherWeights() {
    // All micro-batches share one copy, so a second would only add to it.
    const bool gathers_twice = !module_.has("pipeline");
    std::array<std::unordered_map<Value, Value>, 2> gathered;
    for (const Op op : module_.main().ops()) {
      if (update_ops_.contains(op) || op.result_count() == 0) continue;
      for (int i = 0; i < op.operand_count(); ++i) {
        const Value part = op.operand(i);
        if (!whole_shardings_.contains(part)) continue;
        if (op.is("cast")) {
          // Mixed precision then gathers half the bytes.
          whole_shardings_[op.result()] = op.result().attr("shard");
          op.result().set("shard", part.attr("shard"));
          continue;
        }
        const bool again = gathers_twice && IsBackward(op);
        Value& whole = gathered[again ? 1 : 0][part];
        if (!whole) whole = Gather(part, op, again);
        op.set_operand(i, whole);
      }
    }
  }

  Value Gather(Value part, Op user, bool again) const {
    const InsertBefore cursor(user);
    // The partitioner would hand out the first copy again.
    const Value source = again ? Opaque(part) : part;
    source.set("shard", part.attr("shard"));
    return ReshardTo(source, whole_shardings_.at(part));
  }

  const Module& module_;
  const int64_t stage_;
  // By variable.
  std::unordered_map<std::string, Values> reads_;
  std::unordered_map<std::string, Value> initial_values_;
  std::unordered_set<Op> update_ops_;
  // For each split weight, the sharding that the model expects.
  std::unordered_map<Value, Attr> whole_shardings_;
  bool splits_a_sum_ = false;
};

void ShardOptimizer(const PassRun& run) {
  const Module module = run.module();
  if (IsWrittenPerRank(module)) return;
  Sharder sharder(module, run.option<int64_t>("stage"));
  sharder.Run();
  if (HasFixedSumOrder(run) && !sharder.splits_a_sum()) run.ReportNumerics(Numerics::kExact);
}

void CheckOptions(const PassRequest& request) {
  const auto stage = request.option<int64_t>("stage");
  Require(stage >= 1 && stage <= 3, "stage must be 1, 2 or 3, not ", stage);
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar,
                  {.name = "shard_optimizer",
                   .summary = "ZeRO: splits the optimizer's state over the data-parallel ranks.",
                   .stage = "complete",
                   .numerics = tandem::Numerics::kReassociates,
                   .options = {{"stage", 1, "1 splits the state, 2 also the gradients, and 3 also the weights."}},
                   .order = 1,
                   .kind = tandem::PassKind::kParallel,
                   .check = tandem::CheckOptions},
                  tandem::ShardOptimizer);
}
