// What the passes on one rank's training step ask about its communication. The answers do not depend on the shapes of
// shards, nor on the pads and slices that only some ranks have, so all the members of a group get the same ones.
#ifndef PLUGINS_PASSES_COMMON_COMMUNICATION_H_
#define PLUGINS_PASSES_COMMON_COMMUNICATION_H_

#include <algorithm>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "plugins/passes/common/training_step.h"

namespace tandem {

// Whether each rank has a text of its own. What a pass finds on one rank then says nothing of the others.
inline bool TextsDiffer(const Module& module) { return module.get<bool>("per_rank", false); }

// Whether it only gets an operand ready, and so can move along with the communication that needs it.
inline bool IsPreparation(Op op) { return op.is("read") || op.is("opaque") || op.is("pad") || op.is("cast"); }

// Whether the value is a variable as the step found it, at most padded, sliced or cast.
inline bool IsStored(Value value) {
  Op op = value.producer();
  while ((IsPreparation(op) || op.is("slice")) && !op.is("read")) op = op.operand(0).producer();
  return op.is("read");
}

// The stream that communication has asked for, or else one that nothing uses.
inline int CommunicationStream(const std::vector<Op>& ops) {
  int last = 0;
  for (const Op op : ops) {
    const int stream = op.get<int>("stream", 0);
    if (op.communicates() && stream != 0) return stream;
    last = std::max(last, stream);
  }
  return last + 1;
}

inline bool SumsOverRanks(Op op) {
  if (!op.is("all_reduce") && !op.is("reduce_scatter")) return false;
  const auto reduction = op.get<std::string>("reduction", "sum");
  return reduction == "sum" || reduction == "mean";
}

// The results of the sums over ranks that complete the gradients of trainable variables, each with its variable's name.
// They are found by going back from each assignment through the optimizer, so a step that is written by hand has them
// too. Scalars, such as the norm for clipping, do not count.
inline std::unordered_map<Value, std::string> FindGradientSums(Program program) {
  const auto passes_on = [](Op op) {
    for (const char* name : {"add", "cast", "opaque", "pad", "reshape", "slice", "transpose"}) {
      if (op.is(name)) return true;
    }
    return op.is_elementwise() && !IsBackward(op);
  };
  std::unordered_map<Value, std::string> sums;
  std::unordered_set<Value> seen;
  for (const Op assign : program.ops()) {
    if (!assign.is("assign")) continue;
    const auto name = assign.get<std::string>("name");
    if (!program.module().FindVariable(name).get("trainable", false)) continue;
    for (Values pending = assign.operands(); !pending.empty();) {
      const Value value = pending.back();
      pending.pop_back();
      if (value.rank() == 0 || !seen.insert(value).second) continue;
      const Op op = value.producer();
      if (SumsOverRanks(op)) {
        sums.emplace(value, name);
      } else if (op.is("all_gather")) {
        const Values results = op.results();
        pending.push_back(op.operand(static_cast<int>(std::ranges::find(results, value) - results.begin())));
      } else if (passes_on(op)) {
        std::ranges::copy(op.operands(), std::back_inserter(pending));
      }
    }
  }
  return sums;
}

}  // namespace tandem

#endif  // PLUGINS_PASSES_COMMON_COMMUNICATION_H_
