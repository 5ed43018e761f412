// Putting a program back in order after a rewrite has left ops ahead of their operands. Each function goes through the
// whole program, so make all the replacements first, and call it once.
//
// Neither changes the order of communication, on which the other ranks rely. Where it would have to, or where an op
// needs its own result, it throws and leaves the program as it was.
#ifndef TANDEM_REORDER_H_
#define TANDEM_REORDER_H_

#include <algorithm>
#include <functional>
#include <queue>
#include <unordered_map>
#include <vector>

#include "tandem/ir.h"

namespace tandem {
namespace internal {

// Gives `ops` in their order, except that each waits for its operands' producers or, if `waits_for_users`, its users.
inline std::vector<Op> InOrderOfReadiness(const std::vector<Op>& ops, bool waits_for_users) {
  std::unordered_map<Op, size_t> positions;
  for (const Op op : ops) positions.emplace(op, positions.size());
  std::vector<std::vector<size_t>> waiters(ops.size());
  std::vector<int> awaited_counts(ops.size());
  for (size_t user = 0; user < ops.size(); ++user) {
    for (const Value operand : ops[user].operands()) {
      const size_t producer = positions.at(operand.producer());
      waiters[waits_for_users ? user : producer].push_back(waits_for_users ? producer : user);
      ++awaited_counts[waits_for_users ? producer : user];
    }
  }
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t position = 0; position < ops.size(); ++position) {
    if (awaited_counts[position] == 0) ready.push(position);
  }
  std::vector<Op> order;
  size_t last_communication = 0;
  while (!ready.empty()) {
    const size_t position = ready.top();
    ready.pop();
    order.push_back(ops[position]);
    if (ops[position].communicates()) {
      Require(position >= last_communication, ops[position], " would have to move past ", ops[last_communication],
              ", but communication must keep its order");
      last_communication = position;
    }
    for (const size_t waiter : waiters[position]) {
      if (--awaited_counts[waiter] == 0) ready.push(waiter);
    }
  }
  for (size_t position = 0; position < ops.size(); ++position) {
    Require(awaited_counts[position] == 0, "no order suits ", ops[position], ", as ops need each other's results");
  }
  return order;
}

}  // namespace internal

// Moves each op that comes too early down to right behind the last of its operands' producers. Its own users follow it,
// and the other ops keep their order.
inline void SinkEarlyUsers(Program program) {
  const std::vector<Op> ops = program.ops();
  const std::vector<Op> order = internal::InOrderOfReadiness(ops, /*waits_for_users=*/false);
  if (order == ops) return;
  for (const Op op : order) op.MoveBefore(Op());
}

// Moves each op that comes too late up to right before the first of its users. What it needs goes with it, and the
// other ops keep their order.
inline void HoistLateProducers(Program program) {
  std::vector<Op> ops = program.ops();
  std::reverse(ops.begin(), ops.end());
  const std::vector<Op> order = internal::InOrderOfReadiness(ops, /*waits_for_users=*/true);
  if (order == ops) return;
  for (auto op = order.rbegin(); op != order.rend(); ++op) op->MoveBefore(Op());
}

}  // namespace tandem

#endif  // TANDEM_REORDER_H_
