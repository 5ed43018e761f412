// One of Paddle's ops as its lowering sees it, and the table of lowerings.
#ifndef PLUGINS_IMPORTERS_PADDLE_NODE_H_
#define PLUGINS_IMPORTERS_PADDLE_NODE_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plugins/importers/common/assembly.h"
#include "plugins/importers/common/lowering.h"
#include "plugins/importers/paddle/rings.h"

namespace tandem::importers::paddle_import {

// Every dimension of its operands is known. An attribute that the lowering never reads is refused afterwards, so none
// is ignored by mistake.
struct Node : AttrReader<Node> {
  Assembly& assembly;
  const RingTable& rings;
  Program program;
  // Each is one tensor, a vector of them, or empty if it is left out.
  std::vector<Values> operands = {};
  // The types that the file gives for the results' tensors, one after another. A tensor that is not wanted has none.
  std::vector<std::optional<Type>> results = {};
  Attrs attributes = {};
  // The attributes, less those that have been read.
  mutable Attrs unread = {};

  Value operator[](int operand) const;
  Value optional(int operand) const { return operands.at(operand).empty() ? Value() : (*this)[operand]; }
  // The tensors of a vector, which has at least one.
  const Values& list(int operand) const;

  bool wants(int result) const { return result < std::ssize(results) && results[result].has_value(); }
  // Its dimensions may be unknown.
  const Type& declared(int result = 0) const;

  Attr attr(const char* name) const;
  // Refuses the op if the attribute has any other value.
  void Expect(const char* name, const Attr& value) const;
  // For an attribute that cannot change the results.
  void Ignore(const char* name) const { attr(name); }
  // The position of a string attribute among `choices`.
  int Choice(const char* name, const std::vector<std::string>& choices) const;

  // These give operands that must be known before the program runs. A list may be one tensor, or a vector of them.
  Shape Integers(int operand) const;
  int64_t Integer(int operand) const;
  double Number(int operand) const;
  // An operand with one element, as a scalar of that element type. It need not be known.
  Value ScalarOperand(int operand, DType dtype) const { return As(Shaped((*this)[operand], {}), dtype); }

 private:
  Tensor Known(Value value, int operand) const;
};

// The other ops that one entry of the table stands for.
struct Variants {
  // If it is not 0, NAME_grad has the op's operands with the gradient of its result put in at this position, and gives
  // the gradients of those before it. Tandem's own rules differentiate the lowering.
  int gradient_at = 0;
  // If it is not empty, NAME_ writes each result into the operand at this position, or into none for -1.
  std::vector<int> in_place = {};
  // Whether NAME itself does that, although it does not end in "_".
  bool is_always_in_place = false;
};

// A lowering gives the tensors of all results, one after another. Those that are not wanted may be null or left off.
// The importer rounds floats to their declared types.
struct Lowering {
  Lowering(const char* name, int count, Value (*lower)(const Node&), Variants others = {})
      : op(name), operand_count(count), one(lower), variants(std::move(others)) {}
  Lowering(const char* name, int count, Values (*lower)(const Node&), Variants others = {})
      : op(name), operand_count(count), many(lower), variants(std::move(others)) {}

  Values Apply(const Node& node) const;

  std::string op;
  int operand_count;
  Value (*one)(const Node&) = nullptr;
  Values (*many)(const Node&) = nullptr;
  // In the finished table, each member is set only in the entry of the variant that it describes.
  Variants variants;
  // Whether the lowering gets its 16-bit floats as f32. Paddle's kernels also round only their results.
  bool widens = false;
};
using Lowerings = std::vector<Lowering>;

Lowerings ArithmeticLowerings();
Lowerings CommunicationLowerings();
Lowerings CreationLowerings();
Lowerings ImageLowerings();
Lowerings IndexingLowerings();
Lowerings LayerLowerings();
Lowerings NormLowerings();
Lowerings OptimizerLowerings();
Lowerings ProductLowerings();
Lowerings ReductionLowerings();
Lowerings ShapeLowerings();

// By op, with the variants.
const std::map<std::string, Lowering>& AllLowerings();

}  // namespace tandem::importers::paddle_import

#endif  // PLUGINS_IMPORTERS_PADDLE_NODE_H_
