// Applying local rules until none applies.
#ifndef TANDEM_REWRITE_H_
#define TANDEM_REWRITE_H_

#include <functional>
#include <string>
#include <unordered_set>
#include <vector>

#include "tandem/analysis.h"
#include "tandem/guards.h"
#include "tandem/pattern.h"

namespace tandem {

// Erases the ops that no effect needs, among those for which `eligible` holds (null: all).
inline void EraseDeadOps(Program program, const std::function<bool(Op)>& eligible = nullptr) {
  const std::vector<Op> ops = program.ops();
  // Backwards, so that an op's users have gone before it is looked at.
  for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
    if (IsDead(*op) && (!eligible || eligible(*op))) op->Erase();
  }
}

// Returns whether it changed the program, and changes nothing until it knows that it applies. New ops go before the op
// that it is given, and inherit that op's source location, scope, role and placement.
using RewriteRule = std::function<bool(Op)>;

namespace internal {

// While it lives, each value at which a pipeline is still to be cut has one more use, as a fetched value has.
class CutGuard {
 public:
  explicit CutGuard(Program program) {
    const auto pipeline = program.module().get<Attrs>("pipeline", {});
    if (program.c() != program.module().main().c() || pipeline.has("stages")) return;
    const CursorGuard at_end(program, Op(), Op());
    for (const std::string& cut : pipeline.get<std::vector<std::string>>("cuts", {})) {
      if (const Value value = program.Find(cut))
        uses_.push_back(program.Create("output", {value}, {{"name", " " + cut}}));
    }
  }
  CutGuard(const CutGuard&) = delete;
  CutGuard& operator=(const CutGuard&) = delete;
  ~CutGuard() {
    TdmError* error = CatchErrors([&] {
      for (const Op use : uses_) use.Erase();
    });
    if (error != nullptr) Api().error_destroy(error);
  }

 private:
  std::vector<Op> uses_;
};

}  // namespace internal

// Offers each op to the rules in turn, round after round, until a round changes nothing. Ops that the rules leave
// unused are erased. Returns whether anything changed. Throws if the rules still change the program in round
// `max_rounds`. The rules see a pipeline's cut as a value that is fetched.
inline bool Rewrite(Program program, const std::vector<RewriteRule>& rules, int max_rounds = 16) {
  const internal::CutGuard cuts(program);
  std::unordered_set<Op> dead_before;
  for (Op op = program.first(); op; op = op.next()) {
    if (IsDead(op)) dead_before.insert(op);
  }
  for (int round = 1;; ++round) {
    Op last_changed;
    for (const Op op : program.ops()) {
      if (op.is_erased()) continue;
      const InsertBefore cursor(op);
      for (const RewriteRule& rule : rules) {
        if (!rule(op)) continue;
        last_changed = op;
        break;
      }
    }
    if (!last_changed) return round > 1;
    if (round >= max_rounds) {
      Fail(Code::kFailedPrecondition, "the rewrite rules still change ", last_changed, " after ", max_rounds,
           " rounds; see that none undoes another, or returns true without a change");
    }
    EraseDeadOps(program, [&](Op op) { return dead_before.count(op) == 0; });
  }
}

// Rewrites both programs.
inline bool Rewrite(const Module& module, const std::vector<RewriteRule>& rules, int max_rounds = 16) {
  const bool startup_changed = Rewrite(module.startup(), rules, max_rounds);
  return Rewrite(module.main(), rules, max_rounds) || startup_changed;
}

}  // namespace tandem

#endif  // TANDEM_REWRITE_H_
