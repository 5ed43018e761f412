// What an export from PyTorch says about training, which ONNX itself has no place for.
//
// torch.onnx.export leaves it in metadata: the kind of each initializer, the exported program's signature, and each
// node's ATen call. The older exporter, of dynamo=False, leaves none.
#ifndef PLUGINS_IMPORTERS_ONNX_PYTORCH_H_
#define PLUGINS_IMPORTERS_ONNX_PYTORCH_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "onnx/onnx_pb.h"
#include "plugins/importers/common/assembly.h"

namespace tandem::importers::onnx_import {

// The ATen call that a node came from, such as "aten.embedding" with {"%p_weight", "%x", "0"}. Both may be empty.
struct AtenCall {
  std::string op;
  std::vector<std::string> arguments;

  explicit AtenCall(const onnx::NodeProto& node);
  std::string argument(size_t index) const { return index < arguments.size() ? arguments[index] : ""; }
};

class PyTorchExport {
 public:
  // The model must still have its initializers. One from another tool says nothing.
  explicit PyTorchExport(const onnx::ModelProto& model);

  WeightKind KindOf(const std::string& initializer) const;
  // The other names that the module has for a tied parameter.
  std::vector<std::string> AliasesOf(const std::string& initializer) const;
  // Whether the node stands for a tensor of its own, which the exporter replaced by its input since they were equal.
  bool IsMergedWeight(const onnx::NodeProto& node) const;

  // Throws if the exporter has lost something, so that the model would train otherwise than in PyTorch.
  void RequireTrainable(const onnx::GraphProto& graph) const;

 private:
  // A parameter, buffer or constant of the exported program.
  struct Input {
    std::string name;
    bool is_parameter = false;
  };

  void ReadSignature(const std::string& signature);
  void FindAliases(const onnx::NodeProto& node);
  bool IsParameter(const std::string& name) const { return placeholders_.contains(name) && InputAt(name).is_parameter; }
  const Input& InputAt(const std::string& name) const { return inputs_.at(placeholders_.at(name)); }
  void RequireNoCallDropped(const onnx::GraphProto& graph) const;
  void RequireUnmerged(const onnx::NodeProto& node) const;
  void RequireUnfolded(const onnx::GraphProto& graph) const;
  void RequireTiesKept(const onnx::GraphProto& graph) const;

  bool is_from_pytorch_;
  std::set<std::string> initializers_;
  // By placeholder, such as "%p_fc_weight".
  std::map<std::string, Input> inputs_;
  // By name, such as "fc.weight".
  std::map<std::string, std::string> placeholders_;
  std::set<std::string> mutated_buffers_;
  // These are spelt as a call's arguments are, such as "%x".
  std::set<std::string> user_inputs_;
  std::vector<std::string> user_outputs_;
  // By initializer, the tensors that the exporter computed it from.
  std::map<std::string, std::vector<std::string>> folded_from_;
  std::map<std::string, std::set<std::string>> aliases_;
};

// In training, gives the node's first output the gradient that its ATen call has.
Value WithAtenGradient(const onnx::NodeProto& node, const Values& inputs, Value output);
// The exporter writes every batch norm for inference. This restores the mode that the module was in.
void RestoreTrainingMode(onnx::NodeProto& node);

}  // namespace tandem::importers::onnx_import

#endif  // PLUGINS_IMPORTERS_ONNX_PYTORCH_H_
