// Expands each `gradient` marker into the ops that compute it, by reverse-mode differentiation:
//
//   %y = exp(%x)                    %y = exp(%x)
//   %dx = gradient(%y, %x)    ->    %1 = fill_constant() {value = 1.0, role = "backward", forward = "y"}
//                                   %dx = mul(%1, %y) {role = "backward", forward = "y"}
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "plugins/passes/differentiate/messages.h"
#include "plugins/passes/differentiate/replicas.h"
#include "tandem/op_definition.h"
#include "tandem/ops/creation.h"
#include "tandem/ops/elementwise.h"
#include "tandem/pass.h"

namespace tandem {
namespace {

// The operands are the loss, and then the values whose gradients are wanted.
Types MarkerTypes(Op op) {
  Require(op.operand_count() >= 1, "expected a loss, and then the values to differentiate it by");
  const Type loss = op.operand(0).type();
  Require(IsFloat(loss.dtype) && Compatible(loss.shape, Shape(loss.rank(), 1)),
          "the loss must be one floating-point number, not ", loss, "; take its sum or its mean");
  Types types;
  for (int i = 1; i < op.operand_count(); ++i) {
    types.push_back(op.operand(i).type());
    Require(IsFloat(types.back().dtype), "%", op.operand(i).name(), " is ", types.back(),
            ", but only floating-point values have gradients");
  }
  return types;
}

// New ops go where the marker is, as the backward ops of `forward`.
struct BackwardGuard : CursorGuard {
  BackwardGuard(Op marker, Op forward) : CursorGuard(marker.program(), marker, forward) {
    marker.program().set("role", "backward");
    if (forward.result_count() > 0) marker.program().set("forward", forward.result().name());
  }
};

void RequireKnownShape(Value value) {
  Require(IsKnown(value.shape()), "%", value.name(), " is ", value.type(),
          ", but gradients need every dimension to be known; give feeds that settle it");
}

// The expansion of one marker.
class Backpropagation {
 public:
  explicit Backpropagation(Op marker) : marker_(marker), messages_(marker), answers_(marker.result_count()) {
    for (int i = 0; i < marker.result_count(); ++i) wanted_[marker.operand(i + 1)].push_back(i);
    for (Op op = marker.program().first(); op != marker; op = op.next())
      messages_left_ += messages_.ReturnsGradients(op) ? 1 : 0;
  }

  void Run() {
    PushOpsBefore(marker_, 0);
    if (const Value loss = marker_.operand(0); varying_.contains(loss)) gradients_[loss] = {Filled(loss, 1), {}};
    while (!gradients_.empty() || messages_left_ > 0) {
      const Pending pending = pending_.back();
      pending_.pop_back();
      try {
        Visit(pending);
      } catch (const Error& error) {
        Fail(error.code(), "cannot differentiate ", pending.op, ": ", error.what());
      }
    }
    ReplaceMarker();
  }

 private:
  struct Gradient {
    // Null stands for zeros.
    Value sum;
    Crossings crossings;
  };

  struct Pending {
    Op op;
    // How many decompositions it came from.
    int depth;
  };

  // Queues the ops between the last queued one and `end`, and notes which of their results vary.
  void PushOpsBefore(Op end, int depth) {
    for (Op op = pending_.empty() ? end.program().first() : pending_.back().op.next(); op != end; op = op.next()) {
      pending_.push_back({op, depth});
      bool varies = false;
      for (const Value operand : op.operands()) varies = varies || varying_.contains(operand);
      varies = (varies && !op.is("stop_gradient") && !IsMessage(op)) || MayVaryElsewhere(op);
      for (const Value result : op.results()) {
        if (wanted_.contains(result) || (varies && IsFloat(result.dtype()))) varying_.insert(result);
      }
    }
  }

  // Whether the op's results may depend on wanted values of other ranks, which this one cannot see. Once messages carry
  // gradients, any member's operand of a collective may have come from another rank.
  bool MayVaryElsewhere(Op op) const {
    return messages_.ReturnsGradients(op) || (Replicates(op) && (op.is("broadcast") || messages_left_ > 0));
  }

  // All users of the op's results have been visited, so their gradients are complete.
  void Visit(const Pending& pending) {
    const Op op = pending.op;
    std::vector<Gradient> incoming;
    bool reached = false;
    for (const Value result : op.results()) {
      incoming.push_back(TakeGradient(result));
      reached = reached || incoming.back().sum;
    }
    std::vector<uint8_t> needed;
    bool any_needed = false;
    for (const Value operand : op.operands()) {
      needed.push_back(varying_.contains(operand) ? 1 : 0);
      any_needed = any_needed || needed.back() != 0;
    }
    if (reached && Replicates(op)) MakeWhole(op, incoming, needed);
    for (int i = 0; i < op.result_count(); ++i) Answer(op.result(i), incoming[i].sum);
    if (messages_.ReturnsGradients(op)) return ReturnGradients(op, incoming, needed);
    if (reached && !any_needed && messages_left_ > 0) AddPaths(ended_paths_, PathsThrough(op, incoming));
    if (!reached || !any_needed || IsMessage(op)) return;

    for (const Value operand : op.operands()) RequireKnownShape(operand);
    for (const Value result : op.results()) RequireKnownShape(result);
    if (const auto* rule = FindEntry<TdmGradient>(TDM_INTERFACE_GRADIENT, op.name())) {
      ApplyRule(*rule, op, incoming, needed, PathsThrough(op, incoming));
    } else {
      Decompose(pending, incoming);
    }
  }

  static void AddPaths(std::optional<Crossings>& all, const Crossings& more) {
    if (!all) all = more;
    all->AddOtherPaths(more);
  }

  // The paths from the loss to the op's operands.
  static Crossings PathsThrough(Op op, const std::vector<Gradient>& incoming) {
    std::optional<Crossings> all;
    for (const auto& [sum, crossings] : incoming) {
      if (sum) AddPaths(all, crossings);
    }
    Crossings crossings = all.value_or(Crossings());
    if (!IsMessage(op)) crossings.Cross(op);
    return crossings;
  }

  // A gradient that comes back has reached the peer by paths that this rank cannot see. They are taken to cross the
  // collectives that this rank's own paths have crossed so far.
  void ReturnGradients(Op message, const std::vector<Gradient>& incoming, const std::vector<uint8_t>& needed) {
    --messages_left_;
    if (message.get<bool>("dynamic_shape", false)) {
      Fail(Code::kUnimplemented, "a message with dynamic_shape has no gradient; give its shape, or set ",
           "differentiable = false on both of its ends");
    }
    for (const Value operand : message.operands()) RequireKnownShape(operand);
    for (int i = 0; i < message.result_count(); ++i) {
      if (!incoming[i].sum) continue;
      messages_.RequireOneLoss(message, i, incoming[i].crossings);
      AddPaths(ended_paths_, incoming[i].crossings);
    }
    std::optional<Crossings> all = ended_paths_;
    for (const auto& [value, gradient] : gradients_) AddPaths(all, gradient.crossings);
    const auto& rule = GetEntry<TdmGradient>(TDM_INTERFACE_GRADIENT, message.name());
    Crossings returned = all.value_or(Crossings());
    returned.has_own_path = false;
    returned.has_message = true;
    ApplyRule(rule, message, incoming, needed, returned);
  }

  void MakeWhole(Op op, std::vector<Gradient>& incoming, const std::vector<uint8_t>& needed) const {
    const BackwardGuard cursor(marker_, op);
    for (int i = 0; i < op.result_count(); ++i) {
      auto& [sum, crossings] = incoming[i];
      if (!sum || op.result(i) == marker_.operand(0)) continue;
      sum = WholeGradient(op, sum, crossings, needed[i] != 0 || wanted_.contains(op.result(i)));
    }
  }

  Gradient TakeGradient(Value value) {
    const auto entry = gradients_.extract(value);
    return entry.empty() ? Gradient() : entry.mapped();
  }

  void Answer(Value value, Value gradient) {
    const auto wanted = wanted_.find(value);
    if (!gradient || wanted == wanted_.end()) return;
    for (const int position : wanted->second) answers_[position] = gradient;
  }

  void ApplyRule(const TdmGradient& rule, Op op, const std::vector<Gradient>& incoming,
                 const std::vector<uint8_t>& needed, const Crossings& crossings) {
    const BackwardGuard cursor(marker_, op);
    std::vector<TdmValue*> raw_incoming;
    raw_incoming.reserve(incoming.size());
    for (const Gradient& gradient : incoming) raw_incoming.push_back(gradient.sum.c_or_null());
    std::vector<TdmValue*> outgoing(needed.size());
    ThrowIfError(rule.build(rule.data, op.c(), raw_incoming.data(), needed.data(), outgoing.data()));
    for (int i = 0; i < op.operand_count(); ++i) Accumulate(op.operand(i), {Value(outgoing[i]), crossings});
  }

  // Replaces the op by its decomposition, whose ops are visited next.
  void Decompose(const Pending& pending, const std::vector<Gradient>& incoming) {
    constexpr int kMaxDepth = 64;
    const Op op = pending.op;
    const auto* rule = FindEntry<TdmDecomposition>(TDM_INTERFACE_DECOMPOSITION, op.name());
    if (rule == nullptr) {
      Fail(Code::kUnimplemented, op.name(),
           " has neither a gradient nor a decomposition; register one, or put stop_gradient after it");
    }
    Require(pending.depth < kMaxDepth, "its decomposition does not end");
    std::vector<TdmValue*> raw(op.result_count());
    {
      const InsertBefore cursor(op);
      ThrowIfError(rule->build(rule->data, op.c(), raw.data()));
    }
    const Values replacements(raw.begin(), raw.end());
    const size_t first_new = pending_.size();
    PushOpsBefore(op, pending.depth + 1);
    for (size_t i = first_new; i < pending_.size(); ++i)
      messages_left_ += messages_.ReturnsGradients(pending_[i].op) ? 1 : 0;
    {
      const BackwardGuard cursor(marker_, op);
      for (size_t i = 0; i < replacements.size(); ++i) Accumulate(replacements[i], incoming[i]);
    }
    op.ReplaceWith(replacements);
  }

  void Accumulate(Value value, const Gradient& addend) {
    const Value gradient = addend.sum;
    if (!gradient || !varying_.contains(value)) return;
    if (gradient.type() != value.type()) {
      Fail(Code::kInvalidArgument, "its rule gave a gradient of type ", gradient.type(), " for %", value.name(),
           ", which is ", value.type());
    }
    const auto [total, is_first] = gradients_.try_emplace(value, addend);
    if (is_first) return;
    total->second.sum = total->second.sum + gradient;
    total->second.crossings.AddOtherPaths(addend.crossings);
  }

  Value Filled(Value like, double number) const {
    RequireKnownShape(like);
    const BackwardGuard cursor(marker_, like.producer());
    return FillConstant(marker_.program(), like.type(), number);
  }

  void ReplaceMarker() {
    std::unordered_set<Value> taken;
    for (int i = 0; i < marker_.result_count(); ++i) {
      Value& answer = answers_[i];
      if (!answer) answer = Filled(marker_.operand(i + 1), 0);
      if (taken.insert(answer).second) continue;
      // A value has one name, so equal gradients, such as those of a sum's two terms, each need a value of their own.
      const BackwardGuard cursor(marker_, marker_.operand(i + 1).producer());
      answer = Opaque(answer);
    }
    marker_.ReplaceWith(answers_);
  }

  Op marker_;
  const Messages messages_;
  // The marker's results that each wanted value's gradient goes to.
  std::unordered_map<Value, std::vector<int>> wanted_;
  // The wanted values, and the floating-point ones that depend on them.
  std::unordered_set<Value> varying_;
  // The ops that have yet to be visited, in program order.
  std::vector<Pending> pending_;
  // The sums so far, for the results of pending ops.
  std::unordered_map<Value, Gradient> gradients_;
  Values answers_;
  // The pending ops that must return gradients to other ranks.
  int messages_left_ = 0;
  // While there are any, the paths from the loss that have come to their ends on this rank.
  std::optional<Crossings> ended_paths_;
};

// Earlier markers go first, so a later one can differentiate their gradients.
void Differentiate(const PassRun& run) {
  for (const Program program : run.module().programs()) {
    std::vector<Op> markers;
    for (Op op = program.first(); op; op = op.next()) {
      if (op.is("gradient")) markers.push_back(op);
    }
    for (const Op marker : markers) Backpropagation(marker).Run();
  }
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddOp(registrar, "gradient", "The gradients of the first operand by the others.", tandem::MarkerTypes);
  tandem::AddAssertOp(registrar);
  tandem::AddPass(registrar,
                  {.name = "differentiate",
                   .summary = "Expands each gradient marker into backward ops.",
                   .stage = "gradients",
                   .required = true},
                  tandem::Differentiate);
}
