// Applies algebraic identities that hold to the bit for every number, infinities and both zeros included.
//
//   %a = mul(%x, %one)
//   %b = neg(%a)          =>    %y = sub(%z, %x)
//   %y = add(%z, %b)
//
// So for floats it leaves x * 0 and x - x, which are NaN for an infinity, and x + 0, which turns -0 into 0.
#include <algorithm>
#include <cmath>
#include <optional>
#include <string_view>

#include "tandem/pass.h"
#include "tandem/rewrite.h"

namespace tandem {
namespace {

// Puts a value that is already there in the op's place.
bool Forward(Op op, Value equal) {
  if (!IsKnown(equal.shape()) || !SameLayout(op.result(), equal)) return false;
  op.ReplaceWith({equal});
  return true;
}

bool Rebuild(Op op, std::string_view name, const Values& operands, const Attrs& attrs = {}) {
  op.ReplaceWith(op.program().Create(name, operands, attrs).results());
  return true;
}

// The number that all of a constant's elements are.
std::optional<double> Uniform(Value value) {
  const Op op = value.producer();
  if (op.is("fill_constant") && op.attr("value").kind() != Attr::Kind::kBool) return op.get<double>("value");
  if (op.is("constant") && value.type().elements() == 1) return op.get<Tensor>("value").at(0);
  return std::nullopt;
}

bool IsNeutral(Op op, Value operand) {
  const std::optional<double> number = Uniform(operand);
  if (op.is("mul") || op.is("div")) return number == 1.0;
  return number == 0.0 && (!IsFloat(operand.dtype()) || std::signbit(*number) == op.is("add"));
}

bool DropNeutralOperand(Op op) {
  const bool commutes = op.is("add") || op.is("mul");
  if (!commutes && !op.is("sub") && !op.is("div")) return false;
  return (IsNeutral(op, op.operand(1)) && Forward(op, op.operand(0))) ||
         (commutes && IsNeutral(op, op.operand(0)) && Forward(op, op.operand(1)));
}

// A reciprocal is exact only for a power of two. Narrower types are left, as `scale` does not round its factor to them.
bool UseScale(Op op) {
  if ((!op.is("mul") && !op.is("div")) || (op.result().dtype() != DType::kF32 && op.result().dtype() != DType::kF64)) {
    return false;
  }
  const std::optional<double> number = Uniform(op.operand(1));
  if (!number || !std::isfinite(*number) || op.operand(1).rank() > 0) return false;
  if (op.is("mul")) return Rebuild(op, "scale", {op.operand(0)}, {{"scale", *number}});
  constexpr int kExponentsWithNormalReciprocals = 126;
  int exponent = 0;
  if (std::abs(std::frexp(*number, &exponent)) != 0.5 || std::abs(exponent) >= kExponentsWithNormalReciprocals)
    return false;
  return Rebuild(op, "scale", {op.operand(0)}, {{"scale", 1 / *number}});
}

bool DropIdentity(Op op) {
  if (op.operand_count() != 1 || op.result_count() != 1) return false;
  // These do nothing if they keep the type.
  for (const char* name : {"cast", "reshape", "broadcast_to", "slice", "pad", "concat", "split", "stop_gradient"}) {
    if (op.is(name)) return Forward(op, op.operand(0));
  }
  const bool identity = (op.is("scale") && op.get("scale", 1.0) == 1 && op.get("bias", 0.0) == 0) ||
                        (op.is("transpose") && [order = op.get<Shape>("permutation")] {
                          return std::is_sorted(order.begin(), order.end()) && (order.empty() || order.front() >= 0);
                        }());
  return identity && Forward(op, op.operand(0));
}

bool CancelPair(Op op) {
  if (op.operand_count() != 1 || !op.operand(0).producer().is(op.name())) return false;
  const Value inner = op.operand(0);
  if (op.is("neg") || op.is("not")) return Forward(op, inner.producer().operand(0));
  if (op.is("relu") || op.is("abs")) return Forward(op, inner);
  if (!op.is("cast")) return false;
  // There and back, through a type that holds every number of the first.
  const Value x = inner.producer().operand(0);
  return IsFloat(x.dtype()) && IsFloat(inner.dtype()) && SizeOf(inner.dtype()) > SizeOf(x.dtype()) && Forward(op, x);
}

bool MergeReshapes(Op op) {
  const auto reshapes = [](Op each) { return each.is("reshape") || each.is("squeeze") || each.is("unsqueeze"); };
  if (!reshapes(op) || !reshapes(op.operand(0).producer())) return false;
  const Value x = op.operand(0).producer().operand(0);
  if (op.operand(0).use_count() > 1 || !IsKnown(x.shape())) return false;
  return Rebuild(op, "reshape", {x}, {{"shape", op.result().shape()}});
}

bool MergeTransposes(Op op) {
  if (!op.is("transpose") || !op.operand(0).producer().is("transpose")) return false;
  const Op inner = op.operand(0).producer();
  const int rank = op.result().rank();
  const auto first = inner.get<Shape>("permutation");
  Shape both;
  for (const int64_t axis : op.get<Shape>("permutation"))
    both.push_back(NormalizeAxis(first[NormalizeAxis(axis, rank)], rank));
  return Rebuild(op, "transpose", {inner.operand(0)}, {{"permutation", both}});
}

bool AbsorbNegation(Op op) {
  if (!op.is("add") && !op.is("sub")) return false;
  Value x;
  Value y;
  if (Matches(op, Pattern("add", {&x, Pattern("neg", {&y})}).Commutative())) return Rebuild(op, "sub", {x, y});
  return Matches(op, Pattern("sub", {&x, Pattern("neg", {&y})})) && Rebuild(op, "add", {x, y});
}

// Arithmetic broadcasts by itself, if its other operand has the whole shape.
bool SkipBroadcast(Op op) {
  if (!op.is("add") && !op.is("sub") && !op.is("mul") && !op.is("div")) return false;
  for (const int i : {0, 1}) {
    const Op broadcast = op.operand(i).producer();
    const Shape shape = op.result().shape();
    if (!broadcast.is("broadcast_to") || !IsKnown(shape) || op.operand(1 - i).shape() != shape) continue;
    op.set_operand(i, broadcast.operand(0));
    return true;
  }
  return false;
}

void Simplify(const PassRun& run) {
  Rewrite(run.module(), {DropNeutralOperand, UseScale, DropIdentity, CancelPair, MergeReshapes, MergeTransposes,
                         AbsorbNegation, SkipBroadcast});
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar,
                  {.name = "simplify",
                   .summary = "Applies algebraic identities that hold to the bit.",
                   .recommended_for = {"cpu", "cuda"}},
                  tandem::Simplify);
}
