// Removes the ops that nothing needs.
//
//   %x = input "x"            %x = input "x"
//   %a = exp(%x)              %r = all_reduce(%x)
//   %b = neg(%a)        =>
//   %r = all_reduce(%x)
//
// Ops with an effect stay, since other ranks count on this one's communication. So do inputs, which callers feed.
#include <algorithm>
#include <vector>

#include "tandem/pass.h"

namespace tandem {
namespace {

bool IsDead(Op op) {
  if (op.has_effect() || op.is("input")) return false;
  const Values results = op.results();
  return std::all_of(results.begin(), results.end(), [](Value result) { return result.use_count() == 0; });
}

void RemoveDeadOps(const PassRun& run) {
  for (const Program program : run.module().programs()) {
    // Backwards, so that an op's users have gone before it is looked at.
    const std::vector<Op> ops = program.ops();
    for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
      if (IsDead(*op)) op->Erase();
    }
  }
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar, {.name = "dce", .summary = "Removes the ops that nothing needs."}, tandem::RemoveDeadOps);
}
