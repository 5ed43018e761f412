#include "plugins/importers/onnx/node.h"

#include <algorithm>
#include <climits>

namespace tandem::importers::onnx_import {
namespace {

Lowerings GatherLowerings() {
  Lowerings all;
  for (const auto family : {ArithmeticLowerings, ImageLowerings, IndexingLowerings, LayerLowerings,
                            QuantizationLowerings, ReductionLowerings, RuntimeFusionLowerings, ShapeLowerings}) {
    for (const Lowering& lowering : family()) all.push_back(lowering);
  }
  for (const char* op : {"If", "AffineGrid", "Attention", "BlackmanWindow", "CausalConvWithState", "CenterCropPad",
                         "HammingWindow", "HannWindow", "MeanVarianceNormalization", "RotaryEmbedding", "Scatter"}) {
    all.emplace_back(op);
  }
  std::sort(all.begin(), all.end(), [](const Lowering& a, const Lowering& b) { return a.op < b.op; });
  return all;
}

}  // namespace

Value Node::operator[](int input) const {
  Require(static_cast<bool>(optional(input)), "input ", input, " is missing");
  return inputs[input];
}

Values Node::all() const {
  Values values;
  for (int input = 0; input < std::ssize(inputs); ++input) values.push_back((*this)[input]);
  return values;
}

Attr Node::attr(const char* name) const {
  unread.set(name, {});
  return attributes.attr(name);
}

bool Node::Flag(const char* name) const {
  const auto value = get<int64_t>(name, 0);
  Require(value == 0 || value == 1, "the attribute '", name, "' must be 0 or 1, not ", value);
  return value == 1;
}

int Node::Choice(const char* name, const std::vector<std::string>& choices) const {
  const auto value = get<std::string>(name, choices[0]);
  const auto found = std::find(choices.begin(), choices.end(), value);
  Require(found != choices.end(), "the attribute '", name, "' is '", value, "', but only ", choices, " are supported");
  return static_cast<int>(found - choices.begin());
}

Tensor Node::Known(int input) const {
  const Value value = (*this)[input];
  try {
    return assembly.Evaluate(value);
  } catch (const Error& error) {
    Fail(error.code(), "its input '", value.name(), "' must be known before the model runs, but ", error.what());
  }
}

Shape Node::Integers(int input) const {
  const Value value = (*this)[input];
  Require(IsInteger(value.dtype()) && value.rank() <= 1 && value.type().elements() <= 1 << 20, "its input '",
          value.name(), "' must be a short list of integers, not ", value.type());
  const Tensor tensor = Known(input);
  Shape numbers;
  for (int64_t i = 0; i < tensor.elements(); ++i) numbers.push_back(IntegerAt(tensor, i));
  return numbers;
}

Attr Node::Number(int input) const { return OnlyElement(Known(input)); }

std::optional<Shape> Node::List(const char* name, int input) const {
  if (has(name)) return get<Shape>(name);
  return optional(input) ? std::optional(Integers(input)) : std::nullopt;
}

void Node::RequireOnly(const std::vector<int>& supported) const {
  for (int input = 0; input < std::ssize(inputs); ++input) {
    if (!inputs[input] || std::ranges::count(supported, input) > 0) continue;
    Fail(Code::kUnimplemented, "its input ", input, ", '", inputs[input].name(), "', is not supported");
  }
}

Values Node::LowerAs(const std::string& op, const Values& operands, const Attrs& defaults) const {
  Node part = *this;
  part.version = INT_MAX;
  part.inputs = operands;
  for (const auto& [name, value] : defaults) {
    if (!attributes.has(name.c_str())) part.attributes.set(name, value);
  }
  const Values outputs = (*FindLowering(op))(part);
  unread = part.unread;
  return outputs;
}

Value Node::Fold(Value value) const { return assembly.Fold(value); }

const Lowerings& AllLowerings() {
  static const auto* const all = new Lowerings(GatherLowerings());
  return *all;
}

const Lowering* FindLowering(const std::string& op) {
  const Lowerings& all = AllLowerings();
  const auto found =
      std::lower_bound(all.begin(), all.end(), op, [](const auto& a, const auto& b) { return a.op < b; });
  return found != all.end() && found->op == op ? &*found : nullptr;
}

}  // namespace tandem::importers::onnx_import
