#include "plugins/passes/fusion/regions.h"

#include <algorithm>
#include <deque>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "plugins/passes/fusion/matching.h"
#include "tandem/guards.h"
#include "tandem/ops/creation.h"

namespace tandem {
namespace {

// These bound a kernel's code and its arguments, and the planner hands no op with more operands a view.
constexpr size_t kMostOps = 256;
constexpr size_t kMostOperands = 28;

// The ops for which the devices' fused kernels have code.
bool FitsInBody(Op op) {
  static const std::unordered_set<std::string_view> kNames = {
      "abs",  "add",        "and",           "cast",    "cos",      "div",           "equal",     "erf",
      "exp",  "floor",      "fmod",          "gelu",    "gelu_erf", "gelu_erf_grad", "gelu_grad", "increment",
      "less", "less_equal", "log",           "maximum", "minimum",  "mul",           "neg",       "not",
      "or",   "pow",        "relu",          "rsqrt",   "scale",    "select",        "sigmoid",   "silu",
      "sin",  "sqrt",       "stop_gradient", "sub",     "tanh"};
  return kNames.contains(op.name());
}

bool IsInlined(Value value) { return value.rank() == 0 && NumberIn(value); }

// Whether a value is there for the whole step anyway.
bool IsLasting(Value value) {
  const Op op = value.producer();
  return op.is("read") || op.is("input") || op.is("constant");
}

// A region in the making.
struct Group : Region {
  Values operands;
  // Until an op outside uses a result.
  bool is_open = true;
  // Of its last op.
  int64_t position = 0;
  Op last;
};

// Goes through the program once. Each op starts a group, which swallows the open groups that it reads from.
class RegionFinder {
 public:
  void Visit(Op op, bool is_head) {
    positions_[op] = ++position_;
    std::vector<Group*> sources;
    for (const Value operand : op.operands()) {
      const auto found = group_of_.find(operand.producer());
      if (found != group_of_.end()) sources.push_back(found->second);
    }
    const bool is_member = (is_head || FitsInBody(op)) && IsKnown(op.result().shape());
    Group* group = is_member ? Start(op, is_head) : nullptr;
    if (is_member && !is_head) {
      // The latest first, as only one head fits, and that one waits least.
      std::ranges::sort(sources, std::greater(), &Group::position);
      for (Group* source : sources) {
        if (source != group && CanJoin(*source, *group)) group = Join(source, group);
      }
    }
    for (Group* source : sources) source->is_open = source == group;
    if (op.communicates()) last_communication_ = position_;
    if (op.communicates() && !op.is("all_reduce")) last_handover_ = position_;
    if ((!is_member || is_head) && op.operand_count() > 0 && op.result_count() > 0) last_allocation_ = position_;
  }

  std::vector<Region> Finish() {
    std::vector<Region> regions;
    for (Group& group : groups_) {
      std::ranges::sort(group.ops, {}, [&](Op op) { return positions_.at(op); });
      if (!group.ops.empty()) regions.push_back({group.head, std::move(group.ops)});
    }
    return regions;
  }

 private:
  Group* Start(Op op, bool is_head) {
    Group& group = groups_.emplace_back();
    group.position = position_;
    group.last = op;
    if (is_head) {
      group.head = op;
    } else {
      group.ops = {op};
    }
    for (const Value operand : op.operands()) AddOperand(group, operand);
    return group_of_[op] = &group;
  }

  static void AddOperand(Group& group, Value value) {
    if (std::ranges::count(group.operands, value) == 0 && !IsInlined(value)) group.operands.push_back(value);
  }

  // Whether it holds on to no more memory by waiting than its result would. Broadcast rows are not worth counting.
  static bool MayWait(const Group& group) {
    const Type result = group.last.result().type();
    int64_t held = 0;
    for (const Value operand : group.operands) {
      if (!IsKnown(operand.shape())) return false;
      if (!IsLasting(operand) && (group.head || operand.shape() == result.shape)) held += operand.type().bytes();
    }
    return held <= result.bytes();
  }

  bool CanJoin(const Group& earlier, const Group& later) const {
    if (!earlier.is_open || (earlier.head && later.head)) return false;
    // A tied weight's two gradients lie a whole backward pass apart, with the other gradients' reductions between them.
    if (earlier.position < (earlier.head ? last_handover_ : last_communication_)) return false;
    if (earlier.ops.size() + later.ops.size() > kMostOps) return false;
    if (earlier.operands.size() + later.operands.size() > kMostOperands) return false;
    for (const char* name : {"device", "stream", "role"}) {
      if (earlier.last.attr(name) != later.last.attr(name)) return false;
    }
    if (earlier.last.result().shape() != later.last.result().shape()) return false;
    return earlier.position >= last_allocation_ || MayWait(earlier);
  }

  // The larger takes in the smaller, and is returned.
  Group* Join(Group* earlier, Group* later) {
    const auto [kept, emptied] =
        earlier->ops.size() >= later->ops.size() ? std::pair(earlier, later) : std::pair(later, earlier);
    kept->position = later->position;
    kept->last = later->last;
    if (emptied->head) group_of_[kept->head = emptied->head] = kept;
    for (const Op op : emptied->ops) group_of_[kept->ops.emplace_back(op)] = kept;
    for (const Value operand : emptied->operands) AddOperand(*kept, operand);
    std::erase_if(kept->operands, [&](Value operand) {
      const auto found = group_of_.find(operand.producer());
      return found != group_of_.end() && found->second == kept;
    });
    *emptied = Group();
    emptied->is_open = false;
    return kept;
  }

  std::deque<Group> groups_;
  std::unordered_map<Op, Group*> group_of_;
  std::unordered_map<Op, int64_t> positions_;
  int64_t position_ = 0;
  int64_t last_communication_ = 0;
  // Of communication that may be part of a schedule, such as a pipeline's.
  int64_t last_handover_ = 0;
  int64_t last_allocation_ = 0;
};

// A region, copied into a module of its own as a function of scalars.
class BodyBuilder {
 public:
  explicit BodyBuilder(const Region& region) {
    if (region.head) {
      operands = region.head.operands();
      AddInput(region.head.result());
    }
    for (const Op op : region.ops) {
      Values inner = op.operands();
      for (Value& operand : inner) operand = Inside(operand);
      Attrs attrs;
      for (const char* name : {"scale", "bias", "value", "dtype"}) attrs.set(name, op.attr(name));
      inside_[op.result()] = body.main().Create(op.name(), inner, attrs, {}).result();
    }
    if (region.head) AddOutputIfUsed(region.head.result());
    for (const Op op : region.ops) AddOutputIfUsed(op.result());
  }

  Module body;
  Values operands;
  Values results;
  Values constants;

 private:
  void AddInput(Value value) { inside_[value] = body.main().Input(Str("in", inputs_++), {value.dtype(), {}}, {}); }

  Value Inside(Value value) {
    if (inside_.contains(value)) return inside_.at(value);
    if (const std::optional<double> number = value.rank() == 0 ? NumberIn(value) : std::nullopt) {
      inside_[constants.emplace_back(value)] = FillConstant({body.main(), {}}, value.type(), *number);
    } else {
      AddInput(operands.emplace_back(value));
    }
    return inside_.at(value);
  }

  // Each use within the region has its copy in the body.
  void AddOutputIfUsed(Value value) {
    if (value.use_count() == inside_.at(value).use_count()) return;
    body.main().Output(Str("out", results.size()), inside_.at(value), {});
    results.push_back(value);
  }

  std::unordered_map<Value, Value> inside_;
  int inputs_ = 0;
};

}  // namespace

std::vector<Region> FindRegions(Program program, const std::function<bool(Op)>& is_head) {
  RegionFinder finder;
  for (const Op op : program.ops()) finder.Visit(op, is_head && is_head(op));
  return finder.Finish();
}

bool FuseRegion(const Region& region, const char* op_name, const std::function<bool(Op)>& is_wanted) {
  const BodyBuilder built(region);
  if (built.operands.empty() || built.results.empty()) return false;
  Attrs attrs = region.head ? region.head.attrs() : Attrs();
  attrs.set("body", built.body.ToAttr());
  const Op last = region.ops.back();
  const InsertAfter cursor(last);
  const Op fused = last.program().Create(op_name, built.operands, attrs);
  if (is_wanted && !is_wanted(fused)) {
    fused.Erase();
    return false;
  }
  for (int i = 0; i < fused.result_count(); ++i) built.results[i].ReplaceWith(fused.result(i));
  for (auto op = region.ops.rbegin(); op != region.ops.rend(); ++op) op->Erase();
  if (region.head) region.head.Erase();
  for (const Value constant : built.constants) {
    if (constant.use_count() == 0) constant.producer().Erase();
  }
  return true;
}

}  // namespace tandem
