#include <algorithm>
#include <numeric>

#include "core/executor/plan.h"

namespace tandem::core {
namespace {

constexpr int kNoStream = -1;
constexpr int kSeveralStreams = -2;

bool MayShare(const Storage& old_value, const Storage& new_value, bool variables_allowed) {
  if (old_value.bytes != new_value.bytes) return false;
  if (new_value.kind == Storage::kTemporary) return old_value.kind == Storage::kTemporary;
  return variables_allowed && new_value.kind == Storage::kNextVariable && old_value.kind == Storage::kVariable &&
         old_value.index == new_value.index;
}

}  // namespace

void ReuseInPlace(Plan& plan, bool update_variables_in_place) {
  const int count = static_cast<int>(plan.instructions.size());
  std::vector<int> last_use(plan.storages.size(), -1);
  for (int i = 0; i < count; ++i) {
    for (const StorageRef& operand : plan.instructions[i].operands) last_use[operand.storage] = i;
  }
  std::vector<int> merged_into(plan.storages.size());
  std::iota(merged_into.begin(), merged_into.end(), 0);
  // How many operands of the current instruction are in each storage.
  std::vector<int> readers(plan.storages.size());
  // The stream that has read each storage's current value.
  std::vector<int> read_on(plan.storages.size(), kNoStream);

  for (int i = 0; i < count; ++i) {
    Instruction& instruction = plan.instructions[i];
    for (StorageRef& operand : instruction.operands) {
      ++readers[operand.storage = merged_into[operand.storage]];
      int& stream = read_on[operand.storage];
      stream = stream == kNoStream || stream == instruction.stream ? instruction.stream : kSeveralStreams;
    }
    // A failed collective leaves its buffers half written, which a variable must not be.
    const bool variables_allowed = update_variables_in_place && !instruction.op->communicates();
    for (size_t hint = 0; instruction.kernel && hint < instruction.kernel->overwrites.size(); ++hint) {
      const auto [result, operand] = instruction.kernel->overwrites[hint];
      const int fresh = instruction.results[result];
      const int old = instruction.operands[operand].storage;
      const bool already_shares = readers[fresh] != 0;
      // Waiting for another stream's reader would undo the overlap. Only saving a variable's second copy is worth that.
      const bool would_stall = read_on[old] == kSeveralStreams && plan.storages[old].kind == Storage::kTemporary;
      if (already_shares || would_stall || last_use[old] != i || readers[old] != 1 ||
          !MayShare(plan.storages[old], plan.storages[fresh], variables_allowed)) {
        continue;
      }
      if (plan.storages[old].kind == Storage::kVariable) plan.variables[plan.storages[old].index].is_replaced = false;
      instruction.results[result] = merged_into[fresh] = old;
      last_use[old] = std::max(last_use[old], last_use[fresh]);
      read_on[old] = kNoStream;
      // Dropped, so that nothing is allocated for it.
      plan.storages[fresh] = {Storage::kTemporary, kHost, 0};
    }
    for (const StorageRef& operand : instruction.operands) readers[operand.storage] = 0;
  }
}

}  // namespace tandem::core
