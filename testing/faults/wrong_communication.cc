// Planted passes after which the ranks' communication no longer matches, and the plugin's entry point.
#include <cstdlib>

#include "tandem/op_definition.h"
#include "tandem/sharding.h"
#include "testing/faults/planting.h"

namespace tandem::faults {
namespace {

constexpr const char* kOutsideSend = "faults.send";

bool IsMessaging(Op op) { return op.is("send") || op.is("recv") || op.is("exchange"); }

struct Messages {
  std::vector<Outgoing> sends;
  std::vector<Incoming> receives;
};

Messages MessagesOf(Op op) {
  const auto peers = [&](const char* name) {
    return op.is("exchange") ? op.get<std::vector<int>>(name) : std::vector<int>{op.get<int>("peer")};
  };
  Messages messages;
  for (int i = 0; i < op.operand_count(); ++i) messages.sends.push_back({op.operand(i), peers("send_peers")[i]});
  for (int i = 0; i < op.result_count(); ++i) {
    messages.receives.push_back({op.result(i).type(), peers("recv_peers")[i]});
  }
  return messages;
}

// Erases the ops whose results nobody uses. Without `spare_effects`, that includes communication.
void Prune(Program program, bool spare_effects) {
  const std::vector<Op> ops = program.ops();
  for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
    const bool unused = op->result_count() == 1 && op->result().use_count() == 0 && !op->is("input");
    if (unused && !(spare_effects && op->has_effect())) op->Erase();
  }
}

// The rows that the first micro-batch has of what `x` is a micro-batch of.
int64_t FirstRows(Value x) {
  const std::string name = x.name();
  const Value first = x.program().Find(name.substr(0, name.rfind(".micro")) + ".micro0");
  return (first ? first : x).dim(0);
}

// Gives all micro-batches' messages one size, so that their buffers can be reused.
void FixMessageSizes(const Module& module, bool sound) {
  for (const Op op : module.main().ops()) {
    if (!IsMessaging(op)) continue;
    const InsertBefore cursor(op);
    auto [sends, receives] = MessagesOf(op);
    for (Outgoing& send : sends) {
      if (sound && send.value.rank() > 0) send.value = Pad(send.value, 0, 0, FirstRows(send.value) - send.value.dim(0));
    }
    for (int i = 0; i < op.result_count(); ++i) {
      if (op.result(i).rank() > 0) receives[i].type.shape[0] = FirstRows(op.result(i));
    }
    Values results = Exchange(module.main(), sends, receives, Ring(op));
    for (int i = 0; i < op.result_count(); ++i) {
      if (results[i].type() != op.result(i).type()) results[i] = Slice(results[i], 0, 0, op.result(i).dim(0));
    }
    op.ReplaceWith(results);
  }
}

// Has all ranks report rank 0's copy of each scalar sum, after which the others have no use for their own.
void DropUnreadCollective(const Module& module, bool sound) {
  ReplaceOps(module, [&](Op op) -> Value {
    if (!IsSumOverRanks(op) || op.result().rank() != 0) return {};
    const Value sum = AllReduce(op.operand(0), "sum", Ring(op));
    return Broadcast(Position(op) == 0 ? sum : ZerosLike(sum), 0, Ring(op));
  });
  Prune(module.main(), sound);
}

// Starts each receive as early as it can. The fault is to know communication by the standard ops' names.
void LiftReceives(const Module& module, bool sound) {
  Op obstacle;
  for (const Op op : module.main().ops()) {
    if (op.is("send")) {
      const InsertBefore cursor(op);
      const Op outside = module.main().Create(kOutsideSend, op.operands(), op.attrs());
      op.Erase();
      if (sound) obstacle = outside;
    } else if (op.communicates()) {
      if (op.is("recv")) op.MoveBefore(obstacle ? obstacle.next() : module.main().first());
      obstacle = op;
    }
  }
}

// The fault is that ties between equal sizes fall differently on each rank, as they would in a hash table.
void SortBucketBySize(const Module& module, bool sound) {
  FuseLateSums(module, [&](std::vector<Op>& sums) {
    if (!sound && module.rank() % 2 == 1) std::ranges::reverse(sums);
    std::ranges::stable_sort(sums, {}, [](Op sum) { return sum.result().type().elements(); });
    return SumFlat(OperandsOf(sums), Ring(sums[0]));
  });
}

// A rank with no rows has not used its weights. The fault is to leave their gradients out, in place of sending zeros.
void SkipUnusedWeights(const Module& module, bool sound) {
  FuseLateSums(module, [&](std::vector<Op>& sums) {
    Values results = OperandsOf(sums);
    Values bucket;
    std::vector<Value*> places;
    for (Value& gradient : results) {
      const bool unused = gradient.producer().is("matmul") && gradient.producer().operand(0).type().elements() == 0;
      if (unused) gradient = ZerosLike(gradient);
      if (unused && !sound) continue;
      bucket.push_back(gradient);
      places.push_back(&gradient);
    }
    if (!bucket.empty()) bucket = AllReduce(bucket, "sum", Ring(sums[0]));
    for (size_t i = 0; i < places.size(); ++i) *places[i] = bucket[i];
    return results;
  });
}

// Has rank 0 broadcast the first values of the variables that all ranks hold. It keeps its own.
void PruneStartup(const Module& module, bool sound) {
  for (const Op op : module.startup().ops()) {
    if (!op.is("assign") || op.operand(0).has("shard")) continue;
    const InsertBefore cursor(op);
    const Value shared = Broadcast(op.operand(0), 0);
    if (module.rank() > 0) op.set_operand(0, shared);
  }
  Prune(module.startup(), sound);
}

void UngroupExchanges(const Module& module, bool sound) {
  for (const Op op : module.main().ops()) {
    if (!op.is("exchange")) continue;
    const InsertBefore cursor(op);
    const Messages messages = MessagesOf(op);
    const auto send_if = [&](bool early) {
      for (const auto& [value, peer] : messages.sends) {
        if (early == (!sound || Position(op) < peer)) Send(value, peer, Ring(op));
      }
    };
    send_if(true);
    Values results;
    for (const auto& [type, peer] : messages.receives) results.push_back(Recv(module.main(), type, peer, Ring(op)));
    send_if(false);
    op.ReplaceWith(results);
  }
}

// Leaves room for a counter at the bucket's end. The fault is that only the rank that reads it does.
void PadBucket(const Module& module, bool sound) {
  FuseLateSums(module, [&](std::vector<Op>& sums) {
    return SumFlat(OperandsOf(sums), Ring(sums[0]), sound || module.rank() == 0 ? 1 : 0);
  });
}

// A pass that does something harmless on all ranks but one.
void PlantOnOneRank(Registrar& registrar, const char* name, const char* stage, bool (*harm)(Op op)) {
  AddPass(registrar,
          {.name = name,
           .summary = "Misbehaves on one rank.",
           .stage = stage,
           .options = {{"rank", -1, "The rank, if any."}}},
          [name, harm](const PassRun& run) {
            run.module().set(name, true);
            if (run.module().rank() != run.option<int>("rank")) return;
            for (Op op = run.module().main().first(); op && !harm(op);) op = op.next();
          });
}

bool TakeMaximum(Op op) {
  if (op.is("all_reduce")) op.set("reduction", "max");
  return op.is("all_reduce");
}

bool ReplicateResult(Op op) {
  if (!op.is("matmul")) return false;
  op.result().set("shard", Sharding{"mesh", std::vector<AxisNames>(op.result().rank())}.ToAttr());
  return true;
}

}  // namespace

void PlantWrongCommunication(Registrar& registrar) {
  AddOp(
      registrar, kOutsideSend, "A send, as another plugin might have.", [](Op) { return Types(); },
      TDM_OP_COMMUNICATES);
  AddDecomposition(registrar, kOutsideSend, [](Op op) {
    Send(op.operand(0), op.get<int>("peer"), Ring(op));
    return Values();
  });
  Plant(registrar, "first_size", "Gives all micro-batches' messages one size.", FixMessageSizes);
  Plant(registrar, "unread_collective", "Broadcasts the loss, and removes dead code.", DropUnreadCollective);
  Plant(registrar, "lifted_receive", "Starts receives early.", LiftReceives);
  Plant(registrar, "bucket_order", "Fuses all-reduces, sorted by size.", SortBucketBySize);
  Plant(registrar, "unused_weight", "Fuses the all-reduces of the weights in use.", SkipUnusedWeights);
  Plant(registrar, "pruned_startup", "Broadcasts the first weights, and prunes the startup program.", PruneStartup);
  Plant(registrar, "both_send", "Turns exchanges into sends and receives.", UngroupExchanges);
  Plant(registrar, "counts_differ", "Fuses all-reduces, with room for a counter.", PadBucket);
  PlantOnOneRank(registrar, "faults.odd_local", "per-rank", TakeMaximum);
  PlantOnOneRank(registrar, "faults.odd_global", "forward", ReplicateResult);
  PlantOnOneRank(registrar, "faults.odd_crash", "per-rank", [](Op) -> bool { std::abort(); });
}

}  // namespace tandem::faults

TANDEM_PLUGIN(registrar) {
  tandem::faults::PlantWrongMerges(registrar);
  tandem::faults::PlantWrongNumbers(registrar);
  tandem::faults::PlantWrongRouting(registrar);
  tandem::faults::PlantWrongCommunication(registrar);
}
