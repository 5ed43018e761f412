// Cuts the forward program into segments, keeps only what crosses a cut, and computes the rest again when a backward
// op needs it. The last segment is left alone, as its backward ops come at once.
//
//   %a = exp(%x)                        %a = exp(%x)
//   %b = sin(%a)                        %b = sin(%a)
//   ...    # A cut after %b.      =>    ...
//   %c = cos(%a) {role = "backward"}    %1 = opaque(%x)    # Or cse would undo it.
//                                       %a.recomputed = exp(%1)
//                                       %c = cos(%a.recomputed)
//
// It runs once every op has its shardings and its implementation, which the copies share: so they give the same bits,
// and all ranks choose the same cuts. A random op keeps its key, and so draws the same numbers.
#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <string>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "plugins/passes/common/training_step.h"
#include "tandem/analysis.h"
#include "tandem/ops/elementwise.h"

namespace tandem {
namespace {

// The forward ops, and what each costs to keep.
struct ForwardProgram {
  explicit ForwardProgram(Program program) {
    // What micro-batches share is computed once in any case.
    const bool has_micro_batches = program.module().has("pipeline");
    std::unordered_set<Op> from_inputs;
    for (Op op = program.first(); op; op = op.next()) {
      if (!IsForward(op) || op.is("output")) continue;
      if (op.is("input")) from_inputs.insert(op);
      for (const Value operand : op.operands()) {
        last_use[operand] = ops.size();
        if (from_inputs.contains(operand.producer())) from_inputs.insert(op);
      }
      position[op] = ops.size();
      ops.push_back(op);
      if (CanRepeat(op) && (!has_micro_batches || from_inputs.contains(op))) repeatable.insert(op);
    }
  }

  // Not what brings together the work of several stages or micro-batches.
  static bool CanRepeat(Op op) {
    const auto how = op.is("reshard") ? op.get<std::string>("how", "") : "";
    return IsPure(op) && op.operand_count() > 0 && how != "transfer" && how != "accumulate" && how != "join";
  }

  size_t LastUse(Value value) const {
    const auto found = last_use.find(value);
    return found == last_use.end() ? position.at(value.producer()) : found->second;
  }

  std::vector<Op> ops;
  std::unordered_map<Op, size_t> position;
  // By the forward ops alone.
  std::unordered_map<Value, size_t> last_use;
  std::unordered_set<Op> repeatable;
};

// A cut is the position of the op that it follows. These give each segment about an equal share of the bytes that the
// backward ops read, and lie where the fewest bytes cross.
std::vector<size_t> ChooseCuts(const ForwardProgram& forward, int64_t segments) {
  std::vector<double> saved(forward.ops.size());
  std::vector<int64_t> crossing_change(forward.ops.size());
  double total = 0;
  double count = 0;
  for (size_t i = 0; i < forward.ops.size(); ++i) {
    if (forward.ops[i].operand_count() == 0) continue;
    for (const Value result : forward.ops[i].results()) {
      const int64_t bytes = KnownBytes(result);
      crossing_change[i] += bytes;
      crossing_change[forward.LastUse(result)] -= bytes;
      if (!forward.repeatable.contains(forward.ops[i]) || std::ranges::none_of(result.users(), IsBackward)) continue;
      saved[i] += static_cast<double>(bytes);
      total += static_cast<double>(bytes);
      ++count;
    }
  }
  if (total == 0) return {};
  // The square root balances what the cuts keep against what one segment holds.
  const double parts = segments > 0 ? static_cast<double>(segments) : std::ceil(std::sqrt(count));

  // For the n-th cut: the bytes that cross, the distance from n shares, and the position.
  std::map<double, std::tuple<int64_t, double, size_t>> best;
  double shares = 0;
  int64_t crossing = 0;
  for (size_t i = 0; i < forward.ops.size(); ++i) {
    shares += saved[i] / total * parts;
    crossing += crossing_change[i];
    const double n = std::round(shares);
    if (n == 0 || n >= parts) continue;
    const std::tuple candidate(crossing, std::abs(shares - n), i);
    auto& known = best.try_emplace(n, candidate).first->second;
    known = std::min(known, candidate);
  }
  std::vector<size_t> cuts;
  cuts.reserve(best.size());
  for (const auto& [n, candidate] : best) cuts.push_back(std::get<2>(candidate));
  return cuts;
}

std::vector<size_t> NamedCuts(Program program, const ForwardProgram& forward, const std::string& names) {
  std::vector<size_t> cuts;
  for (const auto part : std::views::split(names, '+')) {
    const std::string name(part.begin(), part.end());
    const Value value = program.Find(name);
    Require(value && forward.position.contains(value.producer()),
            "the option 'checkpoints' names the unknown checkpoint '", name,
            "'; name values of the forward program, as in checkpoints=block0+block1");
    cuts.push_back(forward.position.at(value.producer()));
  }
  std::ranges::sort(cuts);
  return cuts;
}

class Recomputer {
 public:
  Recomputer(const ForwardProgram& forward, std::vector<size_t> cuts) : forward_(forward), cuts_(std::move(cuts)) {}

  void Redirect(Op backward) {
    for (int i = 0; i < backward.operand_count(); ++i) {
      const Value operand = backward.operand(i);
      if (!IsDropped(operand)) continue;
      for (const Op op : TakeMissingOps(operand)) Repeat(op, backward);
      backward.set_operand(i, copies_.at(operand));
    }
  }

 private:
  bool IsDropped(Value value) const {
    if (!forward_.repeatable.contains(value.producer())) return false;
    const auto segment_end = std::ranges::lower_bound(cuts_, forward_.position.at(value.producer()));
    return segment_end != cuts_.end() && forward_.LastUse(value) <= *segment_end;
  }

  // The ops that lead to `value` from what is kept or already recomputed, in program order.
  std::vector<Op> TakeMissingOps(Value value) {
    std::vector<Op> missing;
    for (Values pending = {value}; !pending.empty();) {
      const Value next = pending.back();
      pending.pop_back();
      if (!IsDropped(next) || !taken_.insert(next.producer()).second) continue;
      missing.push_back(next.producer());
      for (const Value operand : missing.back().operands()) pending.push_back(operand);
    }
    std::ranges::sort(missing, {}, [&](Op op) { return forward_.position.at(op); });
    return missing;
  }

  void Repeat(Op op, Op before) {
    const Program program = op.program();
    const CursorGuard cursor(program, before, op);
    program.set("role", "backward");
    program.set("forward", op.result().name());

    Values operands = op.operands();
    for (Value& operand : operands) operand = IsDropped(operand) ? copies_.at(operand) : operand;
    if (operands == op.operands()) operands[0] = WithAttrsOf(operands[0], Opaque(operands[0]));
    std::vector<Type> types;
    for (const Value result : op.results()) types.push_back(result.type());
    const Op copy = program.CreateTyped(op.name(), operands, op.attrs(), types);
    for (int i = 0; i < op.result_count(); ++i) {
      copies_[op.result(i)] = WithAttrsOf(op.result(i), copy.result(i));
      const std::string name = op.result(i).name() + ".recomputed";
      if (!program.Find(name)) copy.result(i).Named(name);
    }
  }

  static Value WithAttrsOf(Value original, Value copy) {
    for (const auto& [name, attr] : original.attrs()) copy.set(name.c_str(), attr);
    return copy;
  }

  const ForwardProgram& forward_;
  const std::vector<size_t> cuts_;
  std::unordered_set<Op> taken_;
  std::unordered_map<Value, Value> copies_;
};

void Recompute(const PassRun& run) {
  const Program main = run.module().main();
  const ForwardProgram forward(main);
  const auto names = run.option<std::string>("checkpoints");
  Recomputer recomputer(
      forward, names.empty() ? ChooseCuts(forward, run.option<int64_t>("segments")) : NamedCuts(main, forward, names));
  for (const Op op : main.ops()) {
    if (IsBackward(op)) recomputer.Redirect(op);
  }
}

void CheckOptions(const PassRequest& request) {
  const auto segments = request.option<int64_t>("segments");
  Require(segments >= 0, "segments cannot be negative, but is ", segments);
  Require(segments == 0 || request.option<std::string>("checkpoints").empty(),
          "give segments or checkpoints, not both");
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(
      registrar,
      {.name = "recompute",
       .summary = "Drops activations, and computes them again for the backward ops.",
       .stage = "reshard",
       .options = {{"segments", 0, "How many parts the forward program is cut into. 0 lets the pass choose."},
                   {"checkpoints", "", "The values after which to cut instead, as in block0+block1."}},
       .order = 1,
       .check = tandem::CheckOptions},
      tandem::Recompute);
}
