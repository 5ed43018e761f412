// The module that an import builds: its inputs, weights and names, and the values that are known before it runs.
#ifndef PLUGINS_IMPORTERS_COMMON_ASSEMBLY_H_
#define PLUGINS_IMPORTERS_COMMON_ASSEMBLY_H_

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "tandem/executor.h"

namespace tandem::importers {

// An input as the file declares it. A dimension is a size, or kUnknownDim with or without a name.
struct DeclaredInput {
  std::string name;
  Type type;
  std::vector<std::string> dim_names;
};

// What a file says of a stored tensor. One of which it says nothing counts as a parameter, unless it is a scalar.
enum class WeightKind : uint8_t { kUnknown, kParameter, kBuffer, kConstant };

class Assembly {
 public:
  // The options are those that docs/onnx.md lists for every importer.
  Assembly(Module module, Attrs options);

  Program program() const { return module_.main(); }
  bool is_training() const { return options_.get("training", false); }
  std::optional<Shape> FedShape(const std::string& input) const;
  // Whether the user refers to the name, so that it needs a value of its own.
  bool IsKept(const std::string& name) const { return kept_.contains(name); }

  // Settles their dimensions, and adds them in order.
  Values AddInputs(const std::vector<DeclaredInput>& inputs);
  // Gives a variable, unless the tensor is of integers, or is a scalar that is neither a parameter nor a buffer. Only a
  // parameter is trainable. `aliases` are the other names of a tied one.
  Value AddWeight(const std::string& name, const Tensor& tensor, WeightKind kind = WeightKind::kUnknown,
                  const std::vector<std::string>& aliases = {});
  // The elements of a value that AddWeight gave.
  Tensor WeightOf(Value value) const;
  // A value has one name. So if this one has another already, and the new one is kept, a copy is returned.
  Value Name(Value value, const std::string& name);

  // A `constant` in place of a small value that is computed from constants alone. Other values stay as they are.
  Value Fold(Value value);
  // Computes a value on which the program's form depends, such as a shape. That fixes the small weights and feeds that
  // it comes from. Throws if it comes from anything else.
  Tensor Evaluate(Value value);

  // Notes the operands of a batch normalisation, whose statistics are not trained.
  void NoteBatchNorm(const Values& parameters, const Values& statistics);
  // In training, ends each step by assigning update(its value so far) to the statistic, if that is a variable.
  void UpdateStatistic(Value statistic, const std::function<Value(Value)>& update);

  // Drops what folding left unused, and writes the startup program.
  void Finish();

 private:
  struct Weight {
    Tensor tensor;
    bool is_parameter = true;
    bool is_fixed = false;
    bool is_statistic = false;
    bool scales_a_norm = false;
    Value next = {};
  };

  // Null unless the value is a weight, perhaps cast or reshaped.
  Weight* WeightBehind(Value value);
  void NoteNewOps();
  // The elements of a constant, or of an input or weight, which is then fixed.
  Tensor Fix(Op source);
  void Sweep();
  void FinishWeight(const std::string& name, const Weight& weight);

  Module module_;
  Attrs options_;
  Attrs feed_shapes_;
  std::set<std::string> kept_;
  std::map<std::string, Weight> weights_;
  // The values that have a name from the file.
  std::unordered_set<Value> named_;
  // Up to `last_noted_`, the ops that depend on constants alone.
  std::unordered_set<Op> constant_;
  Op last_noted_;
  std::unordered_set<Op> evaluated_;
  Executor executor_;
};

}  // namespace tandem::importers

#endif  // PLUGINS_IMPORTERS_COMMON_ASSEMBLY_H_
