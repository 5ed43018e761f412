// A program as Paddle 3 saves it in JSON. Reading it checks the file's structure, and nothing about its ops.
#ifndef PLUGINS_IMPORTERS_PADDLE_PROGRAM_FILE_H_
#define PLUGINS_IMPORTERS_PADDLE_PROGRAM_FILE_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tandem/attr.h"

namespace tandem::importers::paddle_import {

// A result is one tensor or, if it is a vector, any number of them.
struct SavedResult {
  int64_t id = 0;
  bool is_vector = false;
  // A tensor has no type if the op does not compute it. Dimensions may be unknown.
  std::vector<std::optional<Type>> types;
  // Why Tandem cannot hold the result, if it cannot.
  std::string obstacle;
  bool is_persistable = false;
  bool stops_gradient = false;
};

struct SavedOp {
  // With its dialect, as in "builtin.split", unless that is pd_op.
  std::string name;
  // The ids of results. An optional operand that is left out has the id 0.
  std::vector<int64_t> operands;
  std::vector<SavedResult> results;
  Attrs attributes;
  // The line of Python that made the op, if tandem.paddle wrote the file.
  std::string location;
};

// Where a rank's part of a tensor lies in the whole.
struct ShardLayout {
  Shape global_shape;
  Shape offsets;
};

// Several rings may have one id, which to each rank means the ring that it is in.
struct SavedRing {
  int64_t id;
  std::vector<int> ranks;
};
using Rings = std::vector<SavedRing>;

struct SavedProgram {
  std::vector<SavedOp> ops;

  // The rest comes from the key "tandem", under which tandem.paddle adds what Paddle does not save.

  Rings rings;
  // By the name of a variable.
  std::map<std::string, ShardLayout> shards;
  // The variables that the .pdiparams file holds. By default it holds all.
  std::optional<std::vector<std::string>> stored;
  // See the module's attribute of this name in docs/ir.md.
  bool holds_for_any_weights = false;
};

SavedProgram ReadProgramFile(const std::string& path);

}  // namespace tandem::importers::paddle_import

#endif  // PLUGINS_IMPORTERS_PADDLE_PROGRAM_FILE_H_
