#include "core/executor/segments.h"

#include "core/compiler/pass_manager.h"
#include "core/ir/transform.h"
#include "core/ir/type_inference.h"

namespace tandem::core {
namespace {

class Splitter {
 public:
  explicit Splitter(const Program& program) : program_(program), homes_(program.value_capacity(), -1) {}

  std::vector<Segment> Split() && {
    StartSegment();
    std::vector<const Op*> assigns;
    for (const Op* op = program_.first(); op != nullptr; op = op->next()) {
      if (op->kind() == OpKind::kAssign) {
        assigns.push_back(op);
      } else if (IsDynamic(*op)) {
        StartSegment();
        segments_.back().dynamic_op = Append(*op);
      } else if (op->kind() == OpKind::kPlugin || op->kind() == OpKind::kOutput) {
        Append(*op);
      }
    }
    for (const Op* assign : assigns) Append(*assign);
    return std::move(segments_);
  }

 private:
  void StartSegment() {
    segments_.push_back({CloneDeclarations(*program_.module())});
    ReopenLastStage(*segments_.back().module);
  }

  // Values keep their names, so a name finds a value's copy in any segment.
  Value* Import(const Value& value) {
    Program& here = segments_.back().module->main();
    if (Value* known = here.FindValue(value.name())) return known;
    if (value.producer()->kind() != OpKind::kPlugin) return CloneOp(*value.producer(), {}, here)->results()[0];
    const Attrs attrs{{"name", segments_.back().carried_in.emplace_back(Str(kCarriedPrefix, value.name()))}};
    if (int& home = homes_[value.serial()]; home >= 0) {
      Program& there = segments_[std::exchange(home, -1)].module->main();
      Value* original = there.FindValue(value.name());
      there.Create({"output", {&original, 1}, attrs});
    }
    return here.Create({"input", {}, attrs, {{value.type()}}, {&value.name(), 1}})->results()[0];
  }

  const Op* Append(const Op& op) {
    std::vector<Value*> operands;
    for (const Value* operand : op.operands()) operands.push_back(Import(*operand));
    for (const Value* result : op.results()) homes_[result->serial()] = static_cast<int>(segments_.size()) - 1;
    return CloneOp(op, operands, segments_.back().module->main());
  }

  const Program& program_;
  std::vector<Segment> segments_;
  // For each value, the segment that computes it, until that has an output for it.
  std::vector<int> homes_;
};

}  // namespace

bool IsDynamic(const Op& op) {
  return op.definition() != nullptr && op.definition()->resolve != nullptr && !HasKnownTypes(op.results());
}

std::vector<Segment> SplitAtDynamicOps(const Program& program) { return Splitter(program).Split(); }

ModulePtr SettleSegment(const Segment& segment, const Attrs& feeds, const std::vector<Type>& resolved) {
  ModulePtr module = Clone(*segment.module);
  for (Op* op = module->main().first(); op != nullptr; op = op->next()) {
    if (op->kind() == OpKind::kInput && op->symbol().starts_with(kCarriedPrefix)) {
      op->results()[0]->set_type(feeds.attr(op->symbol()).AsTensor().type());
    } else if (IsDynamic(*op)) {
      Require(resolved.size() == op->results().size(), *op, " resolved ", resolved.size(), " types");
      for (size_t i = 0; i < resolved.size(); ++i) op->results()[i]->set_type(resolved[i]);
      op->attrs().set("resolved", true);
    }
  }
  PropagateTypes(module->main());
  return module;
}

}  // namespace tandem::core
