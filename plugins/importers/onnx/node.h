// An ONNX node as its lowering sees it, and the table of lowerings.
#ifndef PLUGINS_IMPORTERS_ONNX_NODE_H_
#define PLUGINS_IMPORTERS_ONNX_NODE_H_

#include <optional>
#include <string>
#include <vector>

#include "plugins/importers/common/assembly.h"
#include "plugins/importers/common/lowering.h"
#include "plugins/importers/onnx/element_type.h"

namespace tandem::importers::onnx_import {

// It has passed its schema's checks, if it has a schema, and every dimension is known. An attribute that the lowering
// never reads is refused afterwards, so none is ignored.
struct Node : AttrReader<Node> {
  Assembly& assembly;
  Program program;
  // The opset in which the op last changed.
  int version;
  // The name of the tool that wrote the file.
  std::string exporter;
  // Null where an optional one is left out.
  Values inputs = {};
  // The tensors of the sequence that a SequenceAt takes, whose first input is then null.
  Values sequence = {};
  // For each output that the node declares, whether anything reads it.
  std::vector<bool> outputs_read = {};
  // With the schema's defaults.
  Attrs attributes = {};
  // The attributes that the file sets, less those that have been read.
  mutable Attrs unread = {};

  Value operator[](int input) const;
  // Throws if one is left out.
  Values all() const;
  Value optional(int input) const { return input < std::ssize(inputs) ? inputs[input] : Value(); }
  bool wants(int output) const { return output < std::ssize(outputs_read) && outputs_read[output]; }

  Attr attr(const char* name) const;
  bool Flag(const char* name) const;
  // Counted from the start, for the attribute `axis` and the first input.
  int Axis() const { return NormalizeAxis(get<int64_t>("axis"), (*this)[0].rank()); }
  // The position of a string attribute among `choices`. An op whose version lacks the attribute gets 0.
  int Choice(const char* name, const std::vector<std::string>& choices) const;

  // These give inputs that must be known before the model runs.
  Tensor Known(int input) const;
  Shape Integers(int input) const;
  // The one element, as an integer or a float.
  Attr Number(int input) const;
  // For a list that began as an attribute, and became an input.
  std::optional<Shape> List(const char* name, int input) const;

  // For an op that has no schema: refuses any other input than these.
  void RequireOnly(const std::vector<int>& supported) const;
  // Lowers a part of this node as the standard op, which reads this node's attributes, or else the `defaults`.
  Values LowerAs(const std::string& op, const Values& operands, const Attrs& defaults) const;

  // See Assembly::Fold.
  Value Fold(Value value) const;
};

struct Lowering {
  Lowering(const char* name, Value (*lower)(const Node&)) : op(name), one(lower) {}
  // Outputs that are not wanted may be null, or left off.
  Lowering(const char* name, Values (*lower)(const Node&)) : op(name), many(lower) {}
  // For If, and for the ops that ONNX's own function bodies define.
  explicit Lowering(const char* name) : op(name) {}

  Values operator()(const Node& node) const { return one != nullptr ? Values{one(node)} : many(node); }

  // With its domain, unless that is ONNX's own.
  std::string op;
  Value (*one)(const Node&) = nullptr;
  Values (*many)(const Node&) = nullptr;
};
using Lowerings = std::vector<Lowering>;

Lowerings ArithmeticLowerings();
Lowerings ImageLowerings();
Lowerings IndexingLowerings();
Lowerings LayerLowerings();
Lowerings QuantizationLowerings();
Lowerings ReductionLowerings();
Lowerings RuntimeFusionLowerings();
Lowerings ShapeLowerings();

// Sorted by op.
const Lowerings& AllLowerings();
// Null if the op is not supported.
const Lowering* FindLowering(const std::string& op);

}  // namespace tandem::importers::onnx_import

#endif  // PLUGINS_IMPORTERS_ONNX_NODE_H_
