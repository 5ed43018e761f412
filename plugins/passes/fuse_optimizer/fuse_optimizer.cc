// Updates many weights in one op.
//
//   %a1 = sgd(%a, %da) {lr = 0.1}          %a1, %b1 = fused_sgd(%a, %da, %b, %db) {lr = 0.1}
//   assign "a" %a1                   =>    assign "a" %a1
//   %b1 = sgd(%b, %db) {lr = 0.1}          assign "b" %b1
//   assign "b" %b1
//
// Updates wait for the last of their kind, and what needs their results waits with them. Communication keeps its order,
// so ranks need not agree on what they fuse.
#include <algorithm>
#include <unordered_set>
#include <vector>

#include "tandem/pass.h"

namespace tandem {
namespace {

// Bounds the search for an update's kind, where every weight has options of its own.
constexpr size_t kMostKinds = 16;

bool IsUpdate(Op op) { return op.is("sgd") || op.is("momentum") || op.is("adamw"); }

// Null for sgd, which has no state.
Value StepOf(Op update) { return update.is("sgd") ? Value() : update.operands().back(); }

// All its attributes but those that say where it came from.
Attrs OptionsOf(Op update) {
  Attrs attrs = update.attrs();
  for (const char* name : {"loc", "scope", "forward"}) attrs.set(name, {});
  return attrs;
}

bool AreAlike(Op a, Op b) {
  return a.name() == b.name() && a.result().dtype() == b.result().dtype() && StepOf(a) == StepOf(b) &&
         OptionsOf(a) == OptionsOf(b);
}

// The fused op goes before `position`.
void Fuse(const std::vector<Op>& updates, Op position) {
  const Op first = updates.front();
  const Value step = StepOf(first);
  Values operands;
  for (const Op update : updates) {
    for (int i = 0; i < update.operand_count() - (step ? 1 : 0); ++i) operands.push_back(update.operand(i));
  }
  if (step) operands.push_back(step);
  const CursorGuard cursor(first.program(), position, first);
  const Values results = first.program().Create(Str("fused_", first.name()), operands, OptionsOf(first)).results();
  auto next = results.begin();
  for (const Op update : updates) {
    for (const Value result : update.results()) result.ReplaceWith(*next++);
    update.Erase();
  }
}

// A stretch of the program in which no update needs another's results.
class Stretch {
 public:
  // False if the op has to start a new stretch.
  bool Add(Op op) {
    const bool waits = std::ranges::any_of(op.operands(), [&](Value x) { return pending_.contains(x.producer()); });
    if (IsUpdate(op)) return !waits && AddUpdate(op);
    const bool is_ordered = op.has_effect() && !op.is("assign") && !op.is("output");
    // Updates are there to overlap communication on another stream.
    if (is_ordered && (op.get<int>("stream", 0) != 0 || (holds_effect_ && !waits))) return false;
    if (waits) {
      holds_effect_ = holds_effect_ || is_ordered;
      pending_.insert(op);
      held_.push_back(op);
    }
    return true;
  }

  void FuseAll() const {
    if (std::ranges::none_of(kinds_, [](const std::vector<Op>& kind) { return kind.size() > 1; })) return;
    const Op position = last_update_.next();
    // All this goes between the last update and what followed it.
    const Op first_moved = held_before_last_ == 0 ? position : held_.front();
    for (size_t i = 0; i < held_before_last_; ++i) held_[i].MoveBefore(position);
    for (const std::vector<Op>& kind : kinds_) {
      if (kind.size() > 1) Fuse(kind, first_moved);
    }
  }

 private:
  bool AddUpdate(Op op) {
    const auto kind = std::ranges::find_if(kinds_, [&](const std::vector<Op>& ops) { return AreAlike(ops[0], op); });
    if (kind == kinds_.end() && kinds_.size() == kMostKinds) return false;
    (kind == kinds_.end() ? kinds_.emplace_back() : *kind).push_back(op);
    pending_.insert(op);
    last_update_ = op;
    held_before_last_ = held_.size();
    return true;
  }

  std::vector<std::vector<Op>> kinds_;
  // The ops that need an update's results, in order, and how many of them came before the last update.
  std::vector<Op> held_;
  size_t held_before_last_ = 0;
  bool holds_effect_ = false;
  // The updates, and the ops that are held.
  std::unordered_set<Op> pending_;
  Op last_update_;
};

void FuseOptimizer(const PassRun& run) {
  Stretch stretch;
  for (const Op op : run.module().main().ops()) {
    if (stretch.Add(op)) continue;
    stretch.FuseAll();
    stretch = Stretch();
    stretch.Add(op);
  }
  stretch.FuseAll();
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar,
                  {.name = "fuse_optimizer",
                   .summary = "Updates many weights in one op.",
                   .kind = tandem::PassKind::kFusion,
                   .recommended_for = {"cpu", "cuda"}},
                  tandem::FuseOptimizer);
}
