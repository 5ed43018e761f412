#include "plugins/importers/paddle/node.h"

#include <algorithm>
#include <cmath>

#include "plugins/importers/paddle/pullback.h"

namespace tandem::importers::paddle_import {
namespace {

// An entry whose name ends in "_" has no other form than the one that works in place.
void AddWithVariants(const Lowering& listed, std::map<std::string, Lowering>& all) {
  const auto add = [&](const char* suffix, const Variants& variant) {
    Lowering lowering = listed;
    lowering.op += suffix;
    lowering.variants = variant;
    lowering.operand_count += variant.gradient_at > 0 ? 1 : 0;
    all.emplace(lowering.op, lowering);
  };
  if (listed.op.ends_with('_') || listed.variants.is_always_in_place) return add("", listed.variants);
  add("", {});
  if (listed.variants.gradient_at > 0) add("_grad", {.gradient_at = listed.variants.gradient_at});
  if (!listed.variants.in_place.empty()) add("_", {.in_place = listed.variants.in_place});
}

std::map<std::string, Lowering> GatherLowerings() {
  std::map<std::string, Lowering> all;
  for (const auto family :
       {ArithmeticLowerings, LayerLowerings, NormLowerings, OptimizerLowerings, ReductionLowerings}) {
    for (Lowering lowering : family()) {
      lowering.widens = true;
      AddWithVariants(lowering, all);
    }
  }
  for (const auto family : {CommunicationLowerings, CreationLowerings, ImageLowerings, IndexingLowerings,
                            ProductLowerings, ShapeLowerings}) {
    for (const Lowering& lowering : family()) AddWithVariants(lowering, all);
  }
  return all;
}

// Lowers NAME_grad by differentiating the lowering of NAME.
Values Differentiate(const Lowering& lowering, const Node& node) {
  const int position = lowering.variants.gradient_at;
  Values inputs;
  for (int i = 0; i < position; ++i) inputs.insert(inputs.end(), node.list(i).begin(), node.list(i).end());
  std::vector<bool> wanted;
  for (int i = 0; i < std::ssize(inputs); ++i) wanted.push_back(node.wants(i));
  const auto lower_forward = [&](const Values& stand_ins) {
    Node forward = node;
    forward.operands.erase(forward.operands.begin() + position);
    forward.results = {node[position].type()};
    for (int i = 0, next = 0; i < position; ++i) {
      for (Value& tensor : forward.operands[i]) tensor = stand_ins[next++];
    }
    const Value result = lowering.one != nullptr ? lowering.one(forward) : lowering.many(forward).at(0);
    node.unread = forward.unread;
    return result;
  };
  return Pullback(inputs, wanted, lower_forward, node[position]);
}

std::string Spell(const Attr& value) {
  if (value.kind() == Attr::Kind::kBool) return value.AsBool() ? "true" : "false";
  if (value.kind() == Attr::Kind::kString) return Str("'", value.AsString(), "'");
  return value.kind() == Attr::Kind::kList ? Str(value.As<Shape>()) : Str(value.AsFloat());
}

}  // namespace

Value Node::operator[](int operand) const {
  Require(list(operand).size() == 1, "operand ", operand, " must be one tensor, not a vector of them");
  return list(operand)[0];
}

const Values& Node::list(int operand) const {
  Require(!operands.at(operand).empty(), "operand ", operand, " is missing");
  return operands[operand];
}

const Type& Node::declared(int result) const {
  Require(wants(result), "result ", result, " is missing");
  return *results[result];
}

Attr Node::attr(const char* name) const {
  unread.set(name, {});
  return attributes.attr(name);
}

void Node::Expect(const char* name, const Attr& value) const {
  const Attr given = attr(name);
  if (given.is_none() || given == value) return;
  Fail(Code::kUnimplemented, "the attribute '", name, "' is supported only as ", Spell(value));
}

int Node::Choice(const char* name, const std::vector<std::string>& choices) const {
  const auto value = get<std::string>(name);
  const auto found = std::ranges::find(choices, value);
  Require(found != choices.end(), "the attribute '", name, "' is '", value, "', but only ", choices, " are supported");
  return static_cast<int>(found - choices.begin());
}

Tensor Node::Known(Value value, int operand) const {
  constexpr int64_t kMostElements = 1 << 16;
  Require(value.type().elements() <= kMostElements, "operand ", operand, " must be a short list, not ", value.type());
  // Nearly every op has such operands, so the usual one is read without running anything.
  const Op op = value.producer();
  if (op.is("fill_constant") && IsFloat(value.dtype())) {
    return Tensor::FromValues(value.type(), std::vector(value.type().elements(), op.get<double>("value")));
  }
  try {
    return assembly.Evaluate(value);
  } catch (const Error& error) {
    Fail(error.code(), "operand ", operand, " must be known before the program runs, but ", error.what());
  }
}

Shape Node::Integers(int operand) const {
  Shape numbers;
  for (const Value value : list(operand)) {
    Require(IsInteger(value.dtype()), "operand ", operand, " must be integers, not ", value.type());
    const Tensor tensor = Known(value, operand);
    for (int64_t i = 0; i < tensor.elements(); ++i) numbers.push_back(IntegerAt(tensor, i));
  }
  return numbers;
}

int64_t Node::Integer(int operand) const {
  const Attr number = OnlyElement(Known((*this)[operand], operand));
  if (number.kind() == Attr::Kind::kInt) return number.AsInt();
  // Paddle writes some axes and counts as floats.
  Require(std::abs(number.AsFloat()) <= 0x1p53 && number.AsFloat() == std::trunc(number.AsFloat()), "operand ", operand,
          " must be an integer, not ", number.AsFloat());
  return static_cast<int64_t>(number.AsFloat());
}

double Node::Number(int operand) const { return OnlyElement(Known((*this)[operand], operand)).AsFloat(); }

Values Lowering::Apply(const Node& node) const {
  if (variants.gradient_at > 0) return Differentiate(*this, node);
  return one != nullptr ? Values{one(node)} : many(node);
}

const std::map<std::string, Lowering>& AllLowerings() {
  static const auto* const all = new std::map(GatherLowerings());
  return *all;
}

}  // namespace tandem::importers::paddle_import
