// Puts communication on a stream of its own, starts it early and waits for it late.
//
//   %g = exp(%x)                %g = exp(%x)
//   %h = sin(%x)                %r = all_reduce(%g) {stream = 1}
//   %r = all_reduce(%g)   =>    %h = sin(%x)
//   %u = neg(%r)                %k = cos(%h)
//   %k = cos(%h)                %u = neg(%r)
//
// Communication keeps its order, so ranks need not agree on any of this. Computation is never pulled forward to feed
// it, which would undo the savings of micro-batches and recomputation.
#include <algorithm>
#include <unordered_map>
#include <vector>

#include "plugins/passes/common/communication.h"
#include "tandem/analysis.h"

namespace tandem {
namespace {

// Outputs and assignments happen on exit, wherever they stand.
bool KeepsItsTurn(Op op) { return op.has_effect() && !op.is("output") && !op.is("assign"); }

bool TakesMemory(Op op) {
  int64_t growth = 0;
  for (const Value result : op.results()) growth += KnownBytes(result);
  for (const Value operand : op.operands()) growth -= KnownBytes(operand);
  return growth > 0;
}

// Moves each communication op up to its operands. One that takes memory, such as a weight's all-gather, is fetched only
// one turn ahead.
std::vector<Op> StartEarly(const std::vector<Op>& ops) {
  // An op in slot s comes after the first s ops of the old order, and before the others that have not moved.
  std::unordered_map<Op, size_t> slots;
  std::vector<std::vector<Op>> moved(ops.size() + 1);
  size_t previous_old = 0;
  size_t previous_new = 0;
  for (size_t position = 0; position < ops.size(); ++position) {
    const Op op = ops[position];
    slots[op] = position + 1;
    if (!KeepsItsTurn(op)) continue;
    if (op.communicates()) {
      const size_t floor = TakesMemory(op) ? previous_old : previous_new;
      size_t slot = floor;
      std::vector<Op> group = {op};
      for (const Value operand : op.operands()) {
        Op source = operand.producer();
        while (source && IsPreparation(source) && slots[source] > floor) {
          group.push_back(source);
          source = source.operand_count() == 0 ? Op() : source.operand(0).producer();
        }
        if (source) slot = std::max(slot, slots[source]);
      }
      for (auto member = group.rbegin(); member != group.rend(); ++member) {
        if (slots[*member] <= slot) continue;
        slots[*member] = slot;
        moved[slot].push_back(*member);
      }
    }
    previous_old = position + 1;
    previous_new = slots[op];
  }
  std::vector<Op> order = moved[0];
  for (size_t slot = 1; slot <= ops.size(); ++slot) {
    if (slots[ops[slot - 1]] == slot) order.push_back(ops[slot - 1]);
    order.insert(order.end(), moved[slot].begin(), moved[slot].end());
  }
  return order;
}

// Between two communication ops, those that need the first go behind those that do not.
std::vector<Op> WaitLate(const std::vector<Op>& ops) {
  std::vector<Op> order;
  std::vector<Op> delayed;
  // By op, the communication that it waits for.
  std::unordered_map<Op, Op> awaited;
  Op latest;
  const auto waits = [&](Value operand) { return latest && awaited[operand.producer()] == latest; };
  for (const Op op : ops) {
    if (KeepsItsTurn(op)) {
      order.insert(order.end(), delayed.begin(), delayed.end());
      delayed.clear();
      latest = awaited[op] = op.communicates() ? op : Op();
    } else if (std::ranges::any_of(op.operands(), waits)) {
      awaited[op] = latest;
      delayed.push_back(op);
      continue;
    }
    order.push_back(op);
  }
  order.insert(order.end(), delayed.begin(), delayed.end());
  return order;
}

// Whether any op computes while a communication op's results have yet to be used.
bool Overlaps(const std::vector<Op>& ops) {
  Op under_way;
  for (const Op op : ops) {
    if (op.communicates()) under_way = op;
    if (!under_way || !IsPure(op) || op.operand_count() == 0) continue;
    if (std::ranges::none_of(op.operands(), [&](Value operand) { return operand.producer() == under_way; }))
      return true;
    under_way = Op();
  }
  return false;
}

void OverlapCommunication(const PassRun& run) {
  const std::vector<Op> order = WaitLate(StartEarly(run.module().main().ops()));
  if (!Overlaps(order)) return;
  const int stream = CommunicationStream(order);
  for (const Op op : order) {
    op.MoveBefore(Op());
    if (op.communicates()) op.set("stream", stream);
  }
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar,
                  {.name = "overlap_communication",
                   .summary = "Runs communication beside computation, on a stream of its own.",
                   .kind = tandem::PassKind::kCommunication,
                   .after = {"fuse_all_reduce"},
                   // On the CPU, communication takes a core from the computation that it overlaps.
                   .recommended_for = {"cuda"}},
                  tandem::OverlapCommunication);
}
