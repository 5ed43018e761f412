#include "check/compare/rewrites.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "tandem/op_definition.h"
#include "tandem/pass.h"

namespace tandem::harness::compare {
namespace {

bool IsResult(Op op) { return op.is("output") || op.is("assign"); }
bool IsStructural(Op op) { return IsResult(op) || op.is("input") || op.is("read") || op.is("constant"); }

std::string KeyOf(Op op) {
  const auto name = op.get<std::string>("name");
  return op.is("assign") || op.is("read") ? VariableKey(name) : name;
}

void CopyAttrs(Value from, Value to) {
  for (const auto& [name, value] : from.attrs()) to.set(name.c_str(), value);
}

class Extractor {
 public:
  Extractor(Program source, const Slice& slice) : source_(source), slice_(slice) {
    for (const auto& [name, value] : source.module().attrs()) function_.set(name.c_str(), value);
    for (const auto& [key, value] : slice.cuts) cut_keys_.emplace(value, key);
  }

  Module Run() {
    KeyedValues results = Only(ResultsOf(source_), slice_.results);
    results.insert(slice_.taps.begin(), slice_.taps.end());
    for (const Op op : LiveOps(results)) Copy(op);
    for (const auto& [key, value] : results) Give(key, Find(value), slice_.taps.contains(key) ? value : Value());
    for (const std::string& key : slice_.results) {
      if (!results.contains(key) && Declaration(key)) Give(key, Take(key, Declaration(key)), {});
    }
    return function_;
  }

 private:
  Value Declaration(const std::string& key) const {
    return IsVariable(key) ? source_.module().FindVariable(NameOf(key)) : Value();
  }

  std::vector<Op> LiveOps(const KeyedValues& results) const {
    std::unordered_set<Value> needed;
    for (const auto& entry : results) needed.insert(entry.second);
    std::vector<Op> ops = source_.ops();
    std::vector<Op> live;
    for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
      const auto is_needed = [&](Value value) { return needed.contains(value) && !cut_keys_.contains(value); };
      const bool kept = slice_.keeps_effects && op->has_effect() && !IsResult(*op);
      if (!kept && std::ranges::none_of(op->results(), is_needed)) continue;
      live.push_back(*op);
      for (const Value operand : op->operands()) needed.insert(operand);
    }
    return {live.rbegin(), live.rend()};
  }

  // An input that stands for `original`.
  Value Take(const std::string& key, Value original) {
    Value& input = inputs_[key];
    if (input) return input;
    input = main_.CreateTyped("input", {}, {{"name", key}}, {original.type()}, {}).result();
    return input.Named(" " + key);
  }

  Value Find(Value original) {
    const auto cut = cut_keys_.find(original);
    return cut == cut_keys_.end() ? copies_.at(original) : Take(cut->second, original);
  }

  // The output says where its shard lies.
  void Give(const std::string& key, Value value, Value layout) {
    if (!layout) layout = Declaration(key) ? Declaration(key) : value;
    const Attrs attrs{
        {"name", key}, {"global_shape", layout.attr("global_shape")}, {"offsets", layout.attr("offsets")}};
    main_.Create("output", {value}, attrs, {});
  }

  void Copy(Op op) {
    if (op.is("read")) {
      const Value input = copies_[op.result()] = Take(KeyOf(op), op.result());
      return CopyAttrs(op.result(), input);
    }
    Values operands;
    for (const Value operand : op.operands()) operands.push_back(Find(operand));
    const Values originals = op.results();
    std::vector<Type> types;
    for (const Value result : originals) types.push_back(result.type());
    Attrs attrs = op.attrs();
    if (slice_.on_host && !IsStructural(op)) {
      attrs.set("device", "cpu");
      attrs.set("stream", {});
    }
    const Values results = main_.CreateTyped(op.name(), operands, std::move(attrs), types, {}).results();
    // One result's fresh number may be the name that another is to get. The inputs' names start with one space.
    for (size_t i = 1; i < results.size(); ++i) results[i].Named(Str("  ", i));
    for (size_t i = 0; i < results.size(); ++i) {
      copies_[originals[i]] = results[i].Named(originals[i].name());
      CopyAttrs(originals[i], results[i]);
    }
  }

  const Program source_;
  const Slice& slice_;
  const Module function_;
  const Program main_ = function_.main();
  std::unordered_map<Value, std::string> cut_keys_;
  std::unordered_map<Value, Value> copies_;
  KeyedValues inputs_;
};

bool HasBody(Op op) {
  return std::ranges::any_of(op.attrs(), [](const auto& entry) { return entry.second.kind() == Attr::Kind::kProgram; });
}

Attr WidenedTypeName(const Attr& name) {
  return name.kind() == Attr::Kind::kString && IsFloat(name.As<DType>()) ? Attr(DType::kF64) : name;
}

void WidenAttributes(Op op) {
  for (const auto& [name, value] : op.attrs()) {
    if (value.kind() == Attr::Kind::kTensor && IsFloat(value.AsTensor().dtype())) {
      op.set(name.c_str(), Converted(value.AsTensor(), DType::kF64));
    } else if (name.ends_with("dtype")) {
      op.set(name.c_str(), WidenedTypeName(value));
    } else if (name.ends_with("dtypes")) {
      std::vector<Attr> names = value.AsList();
      std::ranges::transform(names, names.begin(), WidenedTypeName);
      op.set(name.c_str(), names);
    }
  }
  // Unlike the other ops that make a tensor from nothing, it may leave its type unsaid.
  if (op.is("recv") && !op.has("dtype")) op.set("dtype", DType::kF64);
}

void RedirectUsers(const std::vector<Op>& users, Value from, Value to) {
  for (const Op user : users) {
    for (int i = 0; i < user.operand_count(); ++i) {
      if (user.operand(i) == from) user.set_operand(i, to);
    }
  }
}

bool AnyFloat(const Values& values) {
  return std::ranges::any_of(values, [](Value value) { return IsFloat(value.dtype()); });
}

// The floats that are on their way to becoming integers, through casts, elementwise ops and layout changes.
std::unordered_set<Value> FutureIntegers(Program program) {
  std::unordered_set<Value> found;
  const std::vector<Op> ops = program.ops();
  for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
    if (op->result_count() != 1) continue;
    const bool is_wanted = found.contains(op->result()) || (op->is("cast") && IsInteger(op->result().dtype()));
    if (!is_wanted) continue;
    if (op->is("input") || (op->operand_count() > 1 && !op->is_elementwise())) {
      found.erase(op->result());
    } else {
      for (const Value operand : op->operands()) found.insert(operand);
    }
  }
  return found;
}

// Gives the numbers that an op without operands holds, if it is a floating-point constant.
std::vector<double> NumbersOf(Op op) {
  if (op.operand_count() > 0 || op.result_count() != 1 || !IsFloat(op.result().dtype())) return {};
  const Attr value = op.attr("value");
  if (value.kind() == Attr::Kind::kTensor) return value.AsTensor().values();
  return value.kind() == Attr::Kind::kFloat ? std::vector{value.AsFloat()} : std::vector<double>();
}

}  // namespace

bool HasKnownShapes(Op op) {
  const auto is_known = [](Value value) { return IsKnown(value.shape()); };
  return std::ranges::all_of(op.operands(), is_known) && std::ranges::all_of(op.results(), is_known);
}

KeyedValues ResultsOf(Program program) {
  KeyedValues results;
  for (Op op = program.first(); op; op = op.next()) {
    if (IsResult(op)) results[KeyOf(op)] = op.operand(0);
  }
  return results;
}

Module Extract(Program program, const Slice& slice) { return Extractor(program, slice).Run(); }

void Decompose(const Module& function) { DecomposeWhere(function.main(), HasKnownShapes); }

void Widen(const Module& function, const std::string& device) {
  Decompose(function);
  const std::vector<Op> ops = function.main().ops();
  for (const Op op : ops) {
    WidenAttributes(op);
    for (const Value result : op.results()) {
      if (IsFloat(result.dtype())) result.set_type({DType::kF64, result.shape()});
    }
  }
  function.Verify();
  // Preparing a kernel takes time, and ops of one name differ little in what they accept.
  std::unordered_set<std::string> tried;
  for (const Op op : ops) {
    if (IsStructural(op) || !HasKnownShapes(op) || !(AnyFloat(op.operands()) || AnyFloat(op.results()))) continue;
    if (!tried.emplace(op.name()).second || HasKernel(op, device)) continue;
    Fail(Code::kUnimplemented, op.name(), " has neither a float64 kernel nor a decomposition");
  }
}

void RoundEveryResult(const Module& function) {
  const Program main = function.main();
  // Rounded, an index might lie outside its table.
  const std::unordered_set<Value> spared = FutureIntegers(main);
  for (const Op op : main.ops()) {
    const InsertAfter cursor(op);
    for (const Value result : op.results()) {
      if (!IsFloat(result.dtype()) || result.dtype() == DType::kBF16 || spared.contains(result)) continue;
      const std::vector<Op> users = result.users();
      const Value low = main.Create("cast", {result}, {{"dtype", DType::kBF16}}).result();
      const Value back = main.Create("cast", {low}, {{"dtype", result.dtype()}}).result();
      RedirectUsers(users, result, back);
    }
  }
}

void NudgeDecays(const Module& function) {
  for (const Op op : function.main().ops()) {
    for (const auto& [name, value] : op.attrs()) {
      if (value.kind() != Attr::Kind::kFloat || value.AsFloat() <= 0.5 || value.AsFloat() >= 1) continue;
      op.set(name.c_str(), value.AsFloat() - UnitRoundoff(DType::kF32));
    }
  }
}

Module WithRegionsInlined(const Module& module) {
  const Module copy = module.Clone();
  DecomposeWhere(copy.main(), [](Op op) { return HasBody(op) && HasKnownShapes(op); });
  return copy;
}

KeyedValues DecisionsOf(const Module& function) {
  KeyedValues decisions;
  for (const Op op : function.main().ops()) {
    if (op.communicates() || !AnyFloat(op.operands()) || !HasKnownShapes(op)) continue;
    for (const Value result : op.results()) {
      if (!IsFloat(result.dtype())) decisions["the decision " + result.name()] = result;
    }
  }
  return decisions;
}

std::optional<InputThreshold> ThresholdOf(Value decision) {
  const Op op = decision.producer();
  if (!op.is("less") && !op.is("less_equal") && !op.is("equal")) return std::nullopt;
  const auto source = [&](int operand) {
    Op from = op.operand(operand).producer();
    while (from.is("reshape") || from.is("broadcast_to") || from.is("transpose")) from = from.operand(0).producer();
    return from;
  };
  for (const int side : {0, 1}) {
    const auto numbers = NumbersOf(source(1 - side));
    if (!source(side).is("input") || numbers.size() != 1) continue;
    const Tensor rounded = Tensor::FromValues({op.operand(side).dtype(), {}}, {*numbers.begin()});
    return InputThreshold{source(side).get<std::string>("name"), rounded.at(0), 1 - side};
  }
  return std::nullopt;
}

DType NarrowestFloat(Program program) {
  DType narrowest = DType::kF64;
  for (Op op = program.first(); op; op = op.next()) {
    for (const Value result : op.results()) {
      if (UnitRoundoff(result.dtype()) > UnitRoundoff(narrowest)) narrowest = result.dtype();
    }
  }
  return narrowest;
}

std::set<std::pair<DType, double>> ConstantsOf(Program program) {
  std::set<std::pair<DType, double>> constants;
  for (Op op = program.first(); op; op = op.next()) {
    for (const double number : NumbersOf(op)) {
      if (std::isfinite(number) && number != 0) constants.emplace(op.result().dtype(), number);
    }
  }
  return constants;
}

void WidenAndMoveConstants(const Module& function, const std::string& device,
                           const std::function<double(DType, double)>& move) {
  std::vector<std::pair<Op, DType>> narrow;
  for (const Op op : function.main().ops()) {
    if (op.operand_count() == 0 && op.has("value") && IsNarrow(op.result().dtype()))
      narrow.emplace_back(op, op.result().dtype());
  }
  Widen(function, device);
  for (const auto& [op, dtype] : narrow) {
    std::vector<double> numbers = op.is_erased() ? std::vector<double>() : NumbersOf(op);
    for (double& number : numbers) number = move(dtype, number);
    if (numbers.empty()) continue;
    op.set("value", op.is("constant") ? Attr(Tensor::FromValues(op.result().type(), numbers)) : Attr(numbers[0]));
  }
}

void AddAbsoluteErrors(const Module& function) {
  const Program main = function.main();
  for (const Op op : main.ops()) {
    const auto is_any = [&](std::initializer_list<std::string_view> names) {
      return std::ranges::count(names, op.name()) > 0;
    };
    const bool scales_with_operand = is_any({"gelu", "gelu_erf", "silu", "gelu_grad", "gelu_erf_grad"});
    if (!scales_with_operand && !is_any({"tanh", "erf", "sigmoid", "log", "cross_entropy", "log_sum_exp"})) continue;
    const InsertAfter cursor(op);
    const Value result = op.result(0);
    const std::vector<Op> users = result.users();
    const double unit = UnitRoundoff(result.dtype());
    const Value error =
        scales_with_operand ? main.Create("scale", {op.operands().back()}, {{"scale", unit}}).result() : Value();
    RedirectUsers(
        users, result,
        (error ? main.Create("add", {result, error}) : main.Create("scale", {result}, {{"bias", unit}})).result());
  }
}

bool UsesNarrowFloatsAfter(Program program, const KeyedValues& values) {
  std::unordered_set<Value> following;
  for (const auto& entry : values) following.insert(entry.second);
  for (Op op = program.first(); op; op = op.next()) {
    const bool follows = std::ranges::any_of(op.operands(), [&](Value value) { return following.contains(value); });
    if (!follows && op.get<std::string>("role", "") != "update") continue;
    for (const Value result : op.results()) {
      if (IsNarrow(result.dtype())) return true;
      if (follows) following.insert(result);
    }
  }
  return false;
}

Keys UpdatedBy(Program program, const KeyedValues& gradients) {
  std::unordered_set<Value> given;
  for (const auto& entry : gradients) given.insert(entry.second);
  std::unordered_set<Value> following = given;
  // These values have the rounding of the forward or backward pass in them, by another way than the gradients.
  std::unordered_set<Value> tainted;
  Keys keys;
  for (Op op = program.first(); op; op = op.next()) {
    const Values operands = op.operands();
    const bool follows = std::ranges::any_of(operands, [&](Value value) { return following.contains(value); });
    bool is_tainted = std::ranges::any_of(operands, [&](Value value) { return tainted.contains(value); });
    if (IsResult(op) && follows && !is_tainted && !given.contains(operands[0])) keys.insert(KeyOf(op));
    is_tainted |=
        !follows && (op.communicates() || (AnyFloat(operands) && op.get<std::string>("role", "") != "update"));
    for (const Value result : op.results()) {
      if (given.contains(result)) continue;
      if (follows) following.insert(result);
      // An integer that another rank sends, such as the optimizer's count of steps, has no rounding in it.
      if (is_tainted && (!op.communicates() || !IsInteger(result.dtype()))) tainted.insert(result);
    }
  }
  return keys;
}

}  // namespace tandem::harness::compare
