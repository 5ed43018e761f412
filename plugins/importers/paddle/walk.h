// Lowers the ops of one of Paddle's programs in their order.
//
// A value in Paddle is a buffer, which an op whose name ends in "_" overwrites for all who read it later. So each value
// here is a cell that holds the buffer's latest contents.
#ifndef PLUGINS_IMPORTERS_PADDLE_WALK_H_
#define PLUGINS_IMPORTERS_PADDLE_WALK_H_

#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "plugins/importers/paddle/node.h"
#include "plugins/importers/paddle/program_file.h"

namespace tandem::importers::paddle_import {

// The ops that name or group values, and compute nothing.
inline constexpr const char* kStructuralOps[] = {
    "builtin.combine",
    "builtin.parameter",
    "builtin.set_parameter",
    "builtin.shadow_output",
    "builtin.slice",
    "builtin.split",
    "data",
    "fetch",
    "share_data_",
};

// Whether the op gives the feed or the variable that its attribute `name` names.
inline bool IsSource(const SavedOp& op) { return op.name == "data" || op.name == "builtin.parameter"; }
// As in "op 12 (matmul)".
inline std::string Describe(const SavedOp& op, size_t index) { return Str("op ", index, " (", op.name, ")"); }

class Walk {
 public:
  // `named` has the feeds and the variables as they are on entry.
  Walk(Assembly& assembly, const RingTable& rings, Program program, const std::map<std::string, Value>& named);

  // All ops must be supported. `file` names the program in source locations.
  void Run(const std::vector<SavedOp>& ops, const std::string& file);

  // What a name stands for after the ops so far, or null.
  Value Latest(const std::string& name) const { return named_.contains(name) ? *named_.at(name) : Value(); }
  // The names that `fetch` and `shadow_output` ops have given, in order.
  const std::vector<std::string>& outputs() const { return outputs_; }

 private:
  using Cell = std::shared_ptr<Value>;
  // Those of one tensor, or of a vector of them.
  using Cells = std::vector<Cell>;

  Cells Find(int64_t id) const;
  // Each of these gives the cells of all results, one after another.
  Cells Restructure(const SavedOp& op, const Node& node, const std::vector<Cells>& operands);
  Cells Compute(const SavedOp& op, const Node& node, const std::vector<Cells>& operands) const;
  void Publish(const std::string& name, const Cell& cell, bool is_output);
  void Add(const SavedOp& op);

  Assembly& assembly_;
  const RingTable& rings_;
  Program program_;
  std::unordered_map<int64_t, Cells> values_;
  std::map<std::string, Cell> named_;
  std::vector<std::string> outputs_;
};

}  // namespace tandem::importers::paddle_import

#endif  // PLUGINS_IMPORTERS_PADDLE_WALK_H_
