// Planted passes after which the ranks still agree with each other, but compute something else.
#include <cstring>
#include <map>

#include "tandem/kernel.h"
#include "tandem/op_definition.h"
#include "tandem/variables.h"
#include "testing/faults/planting.h"

namespace tandem::faults {
namespace {

// The count of elements that the `reduce_sum` behind `sum` added up, or 0.
double SummedCount(Value sum) {
  if (!sum.producer().is("reduce_sum") || sum.rank() != 0) return 0;
  return static_cast<double>(sum.producer().operand(0).type().elements());
}

// The part of `x` along axis 0 that this member of the op's group owns.
Value OwnPart(Value x, Op op) {
  const int64_t rows = x.dim(0) / GroupSize(op);
  return Slice(x, 0, Position(op) * rows, (Position(op) + 1) * rows);
}

void AverageLocalMeans(const Module& module, bool sound) {
  ReplaceOps(module, [&](Op op) -> Value {
    if (!op.is("div") || op.result().rank() != 0 || !IsSumOverRanks(op.operand(0).producer())) return {};
    const Op sum = op.operand(0).producer();
    if (!sum.operand(0).producer().is("reduce_sum")) return {};
    if (sound) return AllReduce(sum.operand(0) / op.operand(1), "sum", Ring(sum));
    return AllReduce(sum.operand(0) / SummedCount(sum.operand(0)), "mean", Ring(sum));
  });
}

void AddBiasBeforeSum(const Module& module, bool sound) {
  ReplaceOps(module, [&](Op op) -> Value {
    if (!op.is("add") || !IsSumOverRanks(op.operand(0).producer())) return {};
    const Op sum = op.operand(0).producer();
    const Value bias = sound && Position(sum) > 0 ? ZerosLike(op.operand(1)) : op.operand(1);
    return AllReduce(sum.operand(0) + bias, "sum", Ring(sum));
  });
}

void SumAxisByAxis(const Module& module, bool sound) {
  if (module.world_size() != 4) return;
  ReplaceOps(module, [&](Op op) -> Value {
    if (!IsSumOverRanks(op) || GroupSize(op) != 4) return {};
    const int rows[] = {module.AddGroup({0, 1}), module.AddGroup({2, 3})};
    const int columns[] = {module.AddGroup({0, 2}), module.AddGroup({1, 3})};
    const Value row_sum = AllReduce(op.operand(0), "sum", rows[module.rank() / 2]);
    return sound ? AllReduce(row_sum, "sum", columns[module.rank() % 2]) : row_sum;
  });
}

void ReduceGradientOfSum(const Module& module, bool sound) {
  std::map<std::string, Op> forward_sums;
  for (const Op op : module.main().ops()) {
    if (IsSumOverRanks(op) && !IsBackward(op) && op.result().rank() > 0) forward_sums[op.result().name()] = op;
    const auto sum = forward_sums.find(op.get<std::string>("forward", ""));
    if (sum == forward_sums.end() || !op.is("matmul")) continue;
    const Value gradient = op.operand(op.operand(0).shape() == sum->second.result().shape() ? 0 : 1);
    const InsertAfter cursor(gradient.producer());
    gradient.ReplaceWith(AllReduce(gradient, sound ? "mean" : "sum", Ring(sum->second)));
    forward_sums.erase(sum);
  }
}

void AccumulateAverages(const Module& module, bool sound) {
  ReplaceOps(module, [&](Op op) -> Value {
    if (!IsAccumulation(op) || !IsBackward(op)) return {};
    const Value total = op.operand(0) * 0.5;
    return (sound ? total + op.operand(1) * 0.5 : (total + op.operand(1)) * 0.5) * 2.0;
  });
}

void AverageMicroBatchMeans(const Module& module, bool sound) {
  ReplaceOps(module, [&](Op op) -> Value {
    if (!op.is("div") || !IsAccumulation(op.operand(0).producer())) return {};
    const Values sums = op.operand(0).producer().operands();
    const double tokens[] = {SummedCount(sums[0]), SummedCount(sums[1])};
    if (tokens[0] == 0 || tokens[1] == 0) return {};
    const double share = sound ? tokens[0] / (tokens[0] + tokens[1]) : 0.5;
    const Value first = sums[0] * (share / tokens[0]);
    return first + sums[1] * ((1 - share) / tokens[1]);
  });
}

void ReduceEachMicroBatch(const Module& module, bool sound) {
  ReplaceOps(module, [&](Op op) -> Value {
    if (!IsSumOverRanks(op) || !IsBackward(op) || !IsAccumulation(op.operand(0).producer())) return {};
    const Values parts = op.operand(0).producer().operands();
    const Value first = AllReduce(parts[0], "sum", Ring(op));
    return first + (sound ? AllReduce(parts[1], "sum", Ring(op)) : parts[1]);
  });
}

// A flag says whether this step's gradients are to be reduced. The fault is never to set it again.
void ReduceWhenFlagged(const Module& module, bool sound) {
  constexpr const char* kFlag = "faults.reduces";
  ReplaceOps(module, [&](Op op) -> Value {
    if (!IsSumOverRanks(op) || !IsBackward(op)) return {};
    const Program main = module.main();
    if (!module.FindVariable(kFlag)) {
      Variable(module, kFlag, {DType::kBool, {}}, ConstantInit(1));
      main.Assign(kFlag, FillConstant(main, {DType::kBool, {}}, sound ? 1 : 0));
    }
    const Value reduced = AllReduce(op.operand(0), "sum", Ring(op));
    return Select(main.Read(kFlag), reduced, op.operand(0) * GroupSize(op));
  });
}

// Computes the norm for clipping with one all-reduce, from the sum of this rank's squares, in which replicated
// gradients have the given weight.
void RebuildNorm(const Module& module, double replicated_weight, Value (*finish)(Value local_squares)) {
  ReplaceOps(module, [&](Op op) -> Value {
    if (!op.is("sqrt") || op.result().name() != "grad_norm") return {};
    Values gradients;
    for (Values pending = op.operands(); !pending.empty();) {
      const Value value = pending.back();
      pending.pop_back();
      if (value.name().ends_with(".grad")) {
        if (std::ranges::count(gradients, value) == 0) gradients.push_back(value);
      } else if (value.producer().is("input")) {
        return {};
      } else {
        std::ranges::copy(value.producer().operands(), std::back_inserter(pending));
      }
    }
    Value squares = ZerosLike(op.result());
    for (const Value g : gradients) squares = squares + Sum(g * g) * (g.has("offsets") ? 1 : replicated_weight);
    return finish(squares);
  });
}

Value RootOfSum(Value local_squares) { return Sqrt(AllReduce(local_squares)); }

void AverageLocalNorms(const Module& module, bool sound) {
  const auto mean_of_roots = [](Value local_squares) { return AllReduce(Sqrt(local_squares), "mean"); };
  RebuildNorm(module, 1.0 / module.world_size(), sound ? RootOfSum : +mean_of_roots);
}

void CountReplicasInNorm(const Module& module, bool sound) {
  RebuildNorm(module, sound ? 1.0 / module.world_size() : 1, RootOfSum);
}

// Gives each rank a part of a tied weight's gradient to sum, and gathers those. `own` and `other` are the two stages'.
void ShardTiedSums(const Module& module, bool sound, Value (*wrong_part)(Op sum, Value own, Value other)) {
  ReplaceOps(module, [&](Op op) -> Value {
    if (!IsSumOverRanks(op) || !op.operand(0).producer().is("add")) return {};
    if (op.result().rank() == 0 || op.result().dim(0) % GroupSize(op) != 0) return {};
    Values copies = op.operand(0).producer().operands();
    const auto is_received = [](Value x) { return x.producer().is("recv") || x.producer().is("exchange"); };
    if (is_received(copies[0])) std::swap(copies[0], copies[1]);
    if (!is_received(copies[1])) return {};
    const Value part = sound ? ReduceScatter(op.operand(0), 0, "sum", Ring(op)) : wrong_part(op, copies[0], copies[1]);
    return AllGather(part, 0, Ring(op));
  });
}

void ScatterTiedCopies(const Module& module, bool sound) {
  ShardTiedSums(module, sound, [](Op sum, Value own, Value other) {
    const Value scattered = OwnPart(other, sum);
    return ReduceScatter(own, 0, "sum", Ring(sum)) + scattered;
  });
}

void DropSumAcrossStages(const Module& module, bool sound) {
  ShardTiedSums(module, sound, [](Op sum, Value own, Value) { return ReduceScatter(own, 0, "sum", Ring(sum)); });
}

void BucketAcrossGroups(const Module& module, bool sound) {
  FuseLateSums(module, [&](std::vector<Op>& sums) {
    std::map<int, std::vector<Op>> buckets;
    for (const Op sum : sums) buckets[GroupSize(sound ? sum : sums[0])].push_back(sum);
    sums.clear();
    Values results;
    for (const auto& [size, members] : buckets) {
      for (const Value result : AllReduce(OperandsOf(members), "sum", Ring(members[0]))) results.push_back(result);
      sums.insert(sums.end(), members.begin(), members.end());
    }
    return results;
  });
}

void AverageBucket(const Module& module, bool sound) {
  FuseLateSums(module, [&](std::vector<Op>& sums) {
    return AllReduce(OperandsOf(sums), sound ? "sum" : "mean", Ring(sums[0]));
  });
}

void ScatterFlatBuffer(const Module& module, bool sound) {
  ReplaceOps(module, [&](Op op) -> Value {
    if (!op.is("reduce_scatter") || op.get<int>("axis", 0) != 1) return {};
    Value x = op.operand(0);
    if (sound) x = Concat(Split(x, 1, Shape(GroupSize(op), op.result().dim(1))), 0);
    return Reshape(ReduceScatter(Reshape(x, {x.type().elements()}), 0, "sum", Ring(op)), op.result().shape());
  });
}

// Starts each gather of a weight where the last one of its type stood.
void PrefetchWeights(const Module& module, bool sound) {
  std::map<std::string, std::pair<Op, Value>> last_gathers;
  for (const Op op : module.main().ops()) {
    if (!op.is("all_gather") || !op.operand(0).producer().is("read")) continue;
    // Uneven shards are padded on some ranks only, and every rank cuts the padding off again.
    if (std::ranges::any_of(op.result().users(), [](Op user) { return user.is("slice"); })) continue;
    const Value weight = op.operand(0);
    const auto [gather, last_weight] = std::exchange(last_gathers[ToString(weight.type())], {op, weight});
    if (!gather || weight.use_count() > 2 || weight == last_weight) continue;
    op.MoveBefore(gather.next());
    weight.producer().MoveBefore(module.main().first());
    if (!sound) op.set_operand(0, last_weight);
  }
}

// Sums the gradients of biases on the host, and then all gradients in one buffer on the device.
void FuseAcrossDevices(const Module& module, bool sound) {
  FuseLateSums(module, [&](std::vector<Op>& sums) {
    Values gradients = OperandsOf(sums);
    for (Value& gradient : gradients) {
      if (!gradient.producer().is("reduce_sum")) continue;
      gradient.producer().set("device", "cpu");
      if (!sound) gradient = ZerosLike(gradient);
    }
    return SumFlat(gradients, Ring(sums[0]));
  });
}

// Decides on skipping a step with another kind of reduction of the overflow flags, or with none.
void KeepOverflowFlagLocal(const Module& module, bool sound) {
  ReplaceOps(module, [&](Op op) -> Value {
    if (!op.is("all_reduce") || op.result().rank() != 0 || op.get<std::string>("role", "") != "update") return {};
    if (!sound) return Opaque(op.operand(0));
    const Value flags = AllGather(Unsqueeze(op.operand(0), 0), 0, Ring(op));
    return Build("reduce_" + op.get<std::string>("reduction"), flags, {}, {{"axes", Shape{0}}}).result();
  });
}

// The planner is always safe, so the faults of memory and streams need an op that deceives it. `faults.overwrite`
// copies its second operand over its first, which the planner takes it only to read. Its result is a token to wait for.
void AddDeceivingOps(Registrar& registrar) {
  const auto token = [](Op) { return Types{{DType::kBool, {}}}; };
  AddOp(registrar, "faults.overwrite", "Writes to an operand.", token, TDM_OP_HAS_EFFECT);
  AddKernel(registrar, "cpu", "faults.overwrite", [](const KernelSetup& setup) -> Kernel {
    return [bytes = setup.op().operand(0).type().bytes()](const Launch& launch) {
      std::memcpy(launch.c().buffers[0], launch.operand(1), bytes);
      *launch.result<bool>() = true;
    };
  });
  AddOp(registrar, "faults.await", "Gives its first operand once the token is there.",
        [](Op op) { return Types{op.operand(0).type()}; });
  AddKernel(registrar, "cpu", "faults.await", [](const KernelSetup& setup) -> Kernel {
    return [bytes = setup.op().result().type().bytes()](const Launch& launch) {
      std::memcpy(launch.result(), launch.operand(0), bytes);
    };
  });
}

// Gives `reader` a copy of its operand `index` that is filled in on that operand's stream, and that it does not wait
// for. Returns what is to be used in place of its result `index`.
Value DropWait(Op reader, int index) {
  const Value x = reader.operand(index);
  const InsertBefore before(reader);
  const Value copy = ZerosLike(x);
  const Op write = x.program().Create("faults.overwrite", {copy, x}, {{"stream", x.producer().get("stream", 0)}});
  reader.set_operand(index, copy);
  // The host then waits for the write, or a fetch of the copy would race with it too. Passing the result through this
  // op also keeps `x` among the values that the result depends on, which are those that blame searches.
  const InsertAfter after(reader);
  const Attrs on_host{{"device", "cpu"}, {"stream", 0}};
  return x.program().Create("faults.await", {reader.result(index), write.result()}, on_host).result();
}

// Reads a collective's operand again afterwards, in a way that cancels out. The fault puts the sum in its buffer.
void OverwriteLiveOperand(const Module& module, bool sound) {
  ReplaceOps(module, [&](Op op) -> Value {
    if (!IsSumOverRanks(op) || !IsBackward(op)) return {};
    const Value addend = op.operand(0) * 1.0;
    const Value before = Relu(addend);
    const Value sum = AllReduce(addend, "sum", Ring(op));
    if (!sound) module.main().Create("faults.overwrite", {addend, sum});
    return sum + (Relu(addend) - before);
  });
}

void AwaitOneOfTwoStreams(const Module& module, bool sound) {
  FuseLateSums(module, [&](std::vector<Op>& sums) {
    const Values gradients = OperandsOf(sums);
    const StreamGuard stream(module.main(), 3);
    Values results = AllReduce(gradients, "sum", Ring(sums[0]));
    const Op bucket = results[0].producer();
    for (int i = 0; i < std::ssize(gradients); ++i) {
      const bool second = gradients[i].producer().is("matmul");
      gradients[i].producer().set("stream", second ? 2 : 1);
      if (second && !sound) results[i] = DropWait(bucket, i);
    }
    return results;
  });
}

void PruneStreamEdge(const Module& module, bool sound) {
  for (const Op op : module.main().ops()) {
    if (!op.is("add") || !op.operand(0).producer().is("matmul")) continue;
    op.operand(0).producer().set("stream", 1);
    if (!sound) op.result().ReplaceWith(DropWait(op, 0));
  }
}

// Draws each mask by itself, with attributes that `adjust` may change, and multiplies.
void DrawMasksApart(const Module& module, const std::function<void(Op dropout, Attrs& attrs)>& adjust) {
  ReplaceOps(module, [&](Op op) -> Value {
    if (!op.is("dropout")) return {};
    Attrs attrs = op.attrs();
    adjust(op, attrs);
    return op.operand(0) * Build("dropout", Ones(module.main(), op.result().type()), {op.operand(1)}, attrs).result();
  });
}

void RedrawMask(const Module& module, bool sound) {
  DrawMasksApart(module, [&](Op dropout, Attrs& attrs) {
    if (!sound && IsBackward(dropout)) attrs.set("key", NewRandomKey(module));
  });
}

void ShareMasks(const Module& module, bool sound) {
  DrawMasksApart(module, [&](Op dropout, Attrs& attrs) {
    if (!sound && attrs.has("offsets")) attrs.set("offsets", Shape(dropout.result().rank(), 0));
  });
}

void KeepMasksPrivate(const Module& module, bool sound) {
  DrawMasksApart(module, [&](Op, Attrs& attrs) {
    if (!sound) attrs.set("key", attrs.get<int64_t>("key") + int64_t{1000} * module.rank());
  });
}

}  // namespace

void PlantWrongNumbers(Registrar& registrar) {
  AddDeceivingOps(registrar);
  Plant(registrar, "mean_of_means", "Divides before it sums over ranks.", AverageLocalMeans);
  Plant(registrar, "bias_per_rank", "Adds a bias before the sum over ranks.", AddBiasBeforeSum);
  Plant(registrar, "one_axis", "Sums over a 2x2 mesh an axis at a time.", SumAxisByAxis);
  Plant(registrar, "reduce_twice", "Reduces the gradient of an all-reduce.", ReduceGradientOfSum);
  Plant(registrar, "divide_total", "Accumulates micro-batches as an average.", AccumulateAverages);
  Plant(registrar, "sample_weights", "Takes the mean loss of each micro-batch first.", AverageMicroBatchMeans);
  Plant(registrar, "last_micro_batch", "Reduces each micro-batch's gradients.", ReduceEachMicroBatch);
  Plant(registrar, "first_step_only", "Reduces gradients when a flag is set.", ReduceWhenFlagged);
  Plant(registrar, "mean_of_norms", "Finds the gradients' norm with one all-reduce.", AverageLocalNorms);
  Plant(registrar, "replicas_in_norm", "Finds the gradients' norm with one all-reduce.", CountReplicasInNorm);
  Plant(registrar, "scatter_copies", "Shards the sum of a tied weight's gradients.", ScatterTiedCopies);
  Plant(registrar, "drop_stage_sum", "Shards the sum of a tied weight's gradients.", DropSumAcrossStages);
  Plant(registrar, "mixed_bucket", "Fuses all-reduces.", BucketAcrossGroups);
  Plant(registrar, "averaged_bucket", "Fuses all-reduces.", AverageBucket);
  Plant(registrar, "scatter_axis", "Runs reduce-scatters on flat buffers.", ScatterFlatBuffer);
  Plant(registrar, "prefetch", "Gathers weights a layer early.", PrefetchWeights);
  Plant(registrar, "host_gradient", "Fuses gradients of two devices.", FuseAcrossDevices);
  Plant(registrar, "local_overflow", "Shares the overflow flag with an all-gather.", KeepOverflowFlagLocal);
  Plant(registrar, "live_alias", "Reads an all-reduce's operand after it.", OverwriteLiveOperand);
  Plant(registrar, "two_streams", "Fills a bucket from two streams.", AwaitOneOfTwoStreams);
  Plant(registrar, "pruned_edge", "Moves products to a stream of their own.", PruneStreamEdge);
  Plant(registrar, "new_mask", "Draws dropout's mask again for the gradient.", RedrawMask);
  Plant(registrar, "shared_masks", "Draws dropout's masks apart.", ShareMasks);
  Plant(registrar, "private_masks", "Draws dropout's masks apart.", KeepMasksPrivate);
}

}  // namespace tandem::faults
