// The plugin's entry point, and the walk over a model's graph, its functions and the branches that it takes.
#include "tandem/importer.h"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <unordered_map>

#include "plugins/importers/common/assembly.h"
#include "plugins/importers/common/errors.h"
#include "plugins/importers/onnx/model_file.h"
#include "plugins/importers/onnx/node.h"
#include "plugins/importers/onnx/old_opsets.h"
#include "plugins/importers/onnx/pytorch.h"
#include "plugins/importers/onnx/survey.h"
#include "tandem/guards.h"

namespace tandem::importers::onnx_import {
namespace {

using onnx::AttributeProto;
using onnx::NodeProto;

// The graph, a function's body, or a branch.
struct Frame {
  int opset;
  int depth = 0;
  // Goes before its names. None in the bodies of ONNX's own functions, whose nodes and tensors are not the user's.
  std::optional<std::string> prefix = "";
  // What `ref_attr_name` refers to.
  std::map<std::string, const AttributeProto*> arguments = {};
  // A branch sees the tensors round it.
  const Frame* outer = nullptr;
  // Null for a function's optional input that was left out.
  std::unordered_map<std::string, Value> tensors = {};
  std::unordered_map<std::string, Values> sequences = {};
  std::unordered_set<std::string> read = {};
  // Those of a function or branch take their names from the node that they belong to.
  std::unordered_set<std::string> results = {};

  Value Find(const std::string& name) const {
    if (name.empty()) return {};
    const auto found = tensors.find(name);
    if (found != tensors.end()) return found->second;
    if (sequences.contains(name))
      Fail(Code::kUnimplemented, "'", name, "' is a sequence, which only SequenceAt can take");
    Require(outer != nullptr, "the tensor '", name, "' is not defined");
    return outer->Find(name);
  }

  const Values& FindSequence(const std::string& name) const {
    const auto found = sequences.find(name);
    if (found != sequences.end()) return found->second;
    Require(outer != nullptr && !tensors.contains(name), "'", name, "' is not a sequence from a SplitToSequence");
    return outer->FindSequence(name);
  }
};

// PaddlePaddle's exporter writes weights as Constant nodes, with names such as linear_0.w_0 and linear_0.b_0.
bool IsPaddleWeight(const NodeProto& node) {
  return node.op_type() == "Constant" && fnmatch("*_[0-9]*.[wb]_[0-9]*", node.output(0).c_str(), 0) == 0;
}

NodeProto WithArguments(NodeProto node, const Frame& frame) {
  auto& attributes = *node.mutable_attribute();
  for (int i = attributes.size() - 1; i >= 0; --i) {
    if (attributes[i].ref_attr_name().empty()) continue;
    const auto argument = frame.arguments.find(attributes[i].ref_attr_name());
    if (argument == frame.arguments.end()) {
      attributes.DeleteSubrange(i, 1);
      continue;
    }
    const std::string name = attributes[i].name();
    attributes[i] = *argument->second;
    attributes[i].set_name(name);
  }
  return node;
}

onnx::FunctionProto StandardBody(const onnx::OpSchema& schema, const NodeProto& node, const Values& inputs, int opset) {
  onnx::FunctionProto body;
  if (const onnx::FunctionProto* fixed = schema.GetFunction(opset)) body = *fixed;
  std::vector<onnx::TypeProto> types(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    auto& type = *types[i].mutable_tensor_type();
    type.set_elem_type(ElementTypeNumber(inputs[i].dtype()));
    for (const int64_t dim : inputs[i].shape()) type.mutable_shape()->add_dim()->set_dim_value(dim);
  }
  Require(body.node_size() > 0 ||
              schema.BuildContextDependentFunction(onnx::FunctionBodyBuildContextImpl(node, types), body, opset),
          "these attributes and inputs do not go together");
  for (const auto& [name, attribute] : schema.attributes()) {
    if (attribute.default_value.has_type()) *body.add_attribute_proto() = attribute.default_value;
  }
  for (const AttributeProto& attribute : node.attribute()) body.add_attribute(attribute.name());
  return body;
}

Attrs DefaultsOf(const onnx::OpSchema& schema) {
  Attrs defaults;
  for (const auto& [name, attribute] : schema.attributes()) {
    if (attribute.default_value.has_type()) defaults.set(name, ReadAttribute(attribute.default_value, {}));
  }
  return defaults;
}

class Importer {
 public:
  // `file` names the model in source locations.
  Importer(onnx::ModelProto model, std::string file, WeightFolder folder, const Attrs& options, const Module& module)
      : file_(std::move(file)),
        folder_(std::move(folder)),
        model_(std::move(model)),
        functions_(model_),
        pytorch_(model_),
        assembly_(module, options),
        program_(module.main()) {}

  void Run() {
    const AttrGuard place(program_, "loc", file_);
    const onnx::GraphProto& graph = model_.graph();
    Frame frame{OpsetOf(model_.opset_import(), 0)};
    RequireSupported(graph.node(), frame.opset, functions_);
    if (assembly_.is_training()) {
      pytorch_.RequireTrainable(graph);
      for (NodeProto& node : *model_.mutable_graph()->mutable_node()) RestoreTrainingMode(node);
    }
    const std::vector<const NodeProto*> order = InRunningOrder(graph.node());
    frame.read = NamesReadBy(graph.node());
    for (const onnx::ValueInfoProto& output : graph.output()) frame.read.insert(output.name());
    AddInputs(graph, frame);
    AddInitializers(graph, frame);
    // The weights have been copied, and may be large.
    google::protobuf::RepeatedPtrField<onnx::TensorProto>().Swap(model_.mutable_graph()->mutable_initializer());
    Walk(order, frame);
    std::unordered_set<std::string> done;
    for (const onnx::ValueInfoProto& output : graph.output()) {
      if (done.insert(output.name()).second)
        At(Str("the output '", output.name(), "'"), [&] { AddOutput(output, frame); });
    }
    assembly_.Finish();
  }

 private:
  DeclaredInput Declared(const onnx::ValueInfoProto& info) const {
    Require(!info.name().empty(), "it has no name");
    Require(info.type().has_tensor_type(), "sequences, maps, optionals and sparse tensors are not supported");
    const auto& type = info.type().tensor_type();
    DeclaredInput input{info.name(), {ElementType(type.elem_type()), {}}, {}};
    for (const auto& dim : type.shape().dim()) {
      input.type.shape.push_back(dim.has_dim_value() && dim.dim_value() >= 0 ? dim.dim_value() : kUnknownDim);
      input.dim_names.push_back(dim.dim_param() == "?" ? "" : dim.dim_param());
    }
    if (type.has_shape()) return input;
    const std::optional<Shape> fed = assembly_.FedShape(info.name());
    Require(fed.has_value(), "the file does not give its shape; give it with --feed");
    return {info.name(), {input.type.dtype, *fed}, std::vector<std::string>(fed->size())};
  }

  // An initializer that is also listed as an input is that input's default.
  void AddInputs(const onnx::GraphProto& graph, Frame& frame) {
    std::unordered_set<std::string> initialized;
    for (const onnx::TensorProto& tensor : graph.initializer()) initialized.insert(tensor.name());
    std::vector<DeclaredInput> inputs;
    for (const onnx::ValueInfoProto& info : graph.input()) {
      if (initialized.contains(info.name()) && !assembly_.FedShape(info.name())) continue;
      At(Str("the input '", info.name(), "'"), [&] { inputs.push_back(Declared(info)); });
      overridden_.insert(info.name());
    }
    const Values values = assembly_.AddInputs(inputs);
    for (size_t i = 0; i < inputs.size(); ++i) Define(inputs[i].name, values[i], frame);
  }

  void AddInitializers(const onnx::GraphProto& graph, Frame& frame) {
    Require(graph.sparse_initializer_size() == 0, "sparse initializers are not supported");
    for (const onnx::TensorProto& proto : graph.initializer()) {
      if (frame.depth == 0 && overridden_.contains(proto.name())) continue;
      At(Str("the initializer '", proto.name(), "'"), [&] {
        Require(!proto.name().empty(), "it has no name");
        const std::string name = frame.prefix.value_or("") + proto.name();
        const Tensor tensor = ReadTensor(proto, folder_);
        Define(proto.name(), assembly_.AddWeight(name, tensor, pytorch_.KindOf(name), pytorch_.AliasesOf(name)), frame);
      });
    }
  }

  void AddOutput(const onnx::ValueInfoProto& output, const Frame& frame) {
    const Value value = frame.Find(output.name());
    Require(static_cast<bool>(value), "it has no name");
    Require(output.type().has_tensor_type() || output.type().value_case() == onnx::TypeProto::VALUE_NOT_SET,
            "only tensors are supported");
    if (const int declared = output.type().tensor_type().elem_type(); declared != 0) {
      Require(ElementType(declared) == value.dtype(), "it is declared as ", ElementType(declared), ", but comes to ",
              value.type());
    }
    program_.Output(output.name(), value);
  }

  void Define(const std::string& name, Value value, Frame& frame) {
    if (frame.prefix && !frame.results.contains(name)) value = assembly_.Name(value, *frame.prefix + name);
    Require(frame.tensors.emplace(name, value).second, "the tensor '", name, "' is defined twice");
  }

  void Walk(const std::vector<const NodeProto*>& order, Frame& frame) {
    std::unordered_set<std::string> outputs;
    for (const NodeProto* node : order) outputs.insert(node->output().begin(), node->output().end());
    for (const NodeProto* node : order) {
      const CursorGuard cursor(program_, Op(), Op());
      const std::string name = frame.prefix.value_or("") + node->name();
      if (frame.prefix) {
        program_.set("loc", Str(Describe(*node), " of ", file_));
        // As in "/encoder/layer.0/MatMul".
        const size_t first = name.find_first_not_of('/');
        const size_t last = name.rfind('/');
        if (last != std::string::npos && first < last) program_.set("scope", name.substr(first, last - first));
      }
      At(Describe(*node), [&] { Add(WithArguments(*node, frame), frame); });
      // A node's name stands for its first output, unless a tensor has that name.
      if (!frame.prefix || !assembly_.IsKept(name) || outputs.contains(node->name()) || node->output_size() == 0)
        continue;
      const auto first = frame.tensors.find(node->output(0));
      if (first != frame.tensors.end()) first->second = assembly_.Name(first->second, name);
    }
  }

  void Add(const NodeProto& node, Frame& frame) {
    const auto is = [&](const char* op) { return node.op_type() == op && functions_.CalledBy(node) == nullptr; };
    Values inputs;
    for (const std::string& name : node.input()) {
      inputs.push_back(inputs.empty() && is("SequenceAt") ? Value() : frame.Find(name));
    }
    Values outputs = Lower(node, inputs, frame);
    if (is("SplitToSequence")) {
      Require(!frame.tensors.contains(node.output(0)), "the tensor '", node.output(0), "' is defined twice");
      frame.sequences[node.output(0)] = std::move(outputs);
      return;
    }
    outputs.resize(node.output_size());
    for (int i = 0; i < node.output_size(); ++i) {
      if (node.output(i).empty() || (!outputs[i] && !IsRead(node.output(i), frame))) continue;
      Require(static_cast<bool>(outputs[i]), "its output '", node.output(i), "' is not supported");
      Require(IsKnown(outputs[i].shape()), "its output '", node.output(i), "' has a negative dimension");
      outputs[i].type().Validate();
      if (frame.depth == 0 && IsPaddleWeight(node)) {
        outputs[i] = assembly_.AddWeight(node.output(i), assembly_.Evaluate(outputs[i]));
      }
      if (frame.depth == 0 && pytorch_.IsMergedWeight(node) && !overridden_.contains(node.input(0))) {
        outputs[i] = assembly_.AddWeight(node.output(i), assembly_.WeightOf(outputs[i]));
      }
      if (i == 0 && assembly_.is_training()) outputs[i] = WithAtenGradient(node, inputs, outputs[i]);
      Define(node.output(i), assembly_.Fold(outputs[i]), frame);
    }
  }

  bool IsRead(const std::string& name, const Frame& frame) const {
    return !name.empty() && (frame.read.contains(name) || assembly_.IsKept(frame.prefix.value_or("") + name));
  }

  Values Lower(const NodeProto& proto, const Values& inputs, const Frame& frame) {
    if (const onnx::FunctionProto* function = functions_.CalledBy(proto)) {
      const std::string name = proto.name().empty() && proto.output_size() > 0 ? proto.output(0) : proto.name();
      return Call(*function, proto, inputs, frame, Str(frame.prefix.value_or(""), name, "/"));
    }
    Require(IsSupported(proto, frame.opset), "the op is not supported");
    const onnx::OpSchema* schema = SchemaOf(proto, frame.opset);
    if (schema != nullptr) schema->Verify(proto);
    if (schema != nullptr && OpsetConverter::IsNeededFor(*schema, frame.opset)) {
      NodeProto call = proto;
      call.clear_attribute();
      return Call(converter_.Convert(proto, frame.opset), call, inputs, frame, std::nullopt);
    }
    Node node{{}, assembly_, program_, schema != nullptr ? schema->since_version() : 1, model_.producer_name(), inputs};
    if (proto.op_type() == "If") return TakeBranch(proto, node.Number(0).AsInt() != 0, frame);
    if (proto.op_type() == "SequenceAt") node.sequence = frame.FindSequence(proto.input(0));
    const Lowering& lowering = *FindLowering(QualifiedOp(proto));
    if (lowering.one == nullptr && lowering.many == nullptr) {
      return Call(StandardBody(*schema, proto, inputs, frame.opset), proto, inputs, frame, std::nullopt);
    }
    for (const std::string& output : proto.output()) node.outputs_read.push_back(IsRead(output, frame));
    if (schema != nullptr) node.attributes = DefaultsOf(*schema);
    for (const AttributeProto& attribute : proto.attribute()) {
      node.attributes.set(attribute.name(), ReadAttribute(attribute, folder_));
      node.unread.set(attribute.name(), true);
    }
    const Values outputs = lowering(node);
    if (!node.unread.empty()) {
      Fail(Code::kUnimplemented, "the attribute '", node.unread.begin()->first, "' is not supported here");
    }
    return outputs;
  }

  Values RunBody(const Nodes& nodes, const std::vector<std::string>& results, Frame& frame) {
    Require(frame.depth <= kMaxNesting, "functions and branches nest more than ", kMaxNesting, " deep");
    frame.read = NamesReadBy(nodes);
    frame.read.insert(results.begin(), results.end());
    frame.results.insert(results.begin(), results.end());
    Walk(InRunningOrder(nodes), frame);
    Values values;
    for (const std::string& name : results) values.push_back(frame.Find(name));
    return values;
  }

  Values Call(const onnx::FunctionProto& function, const NodeProto& call, const Values& inputs, const Frame& caller,
              const std::optional<std::string>& prefix) {
    Require(call.input_size() <= function.input_size() && call.output_size() <= function.output_size(),
            "it has more inputs or outputs than its function");
    Frame frame{OpsetOf(function.opset_import(), caller.opset), caller.depth + 1, prefix};
    for (int i = 0; i < function.input_size(); ++i) {
      frame.tensors[function.input(i)] = i < call.input_size() ? inputs[i] : Value();
    }
    for (const AttributeProto& fallback : function.attribute_proto()) frame.arguments[fallback.name()] = &fallback;
    const std::unordered_set<std::string> declared(function.attribute().begin(), function.attribute().end());
    for (const AttributeProto& attribute : call.attribute()) {
      Require(declared.contains(attribute.name()) || frame.arguments.contains(attribute.name()),
              "its function has no attribute '", attribute.name(), "'");
      frame.arguments[attribute.name()] = &attribute;
    }
    std::vector<std::string> results;
    for (int i = 0; i < call.output_size(); ++i) results.push_back(call.output(i).empty() ? "" : function.output(i));
    return RunBody(function.node(), results, frame);
  }

  Values TakeBranch(const NodeProto& node, bool condition, const Frame& outer) {
    const std::string wanted = condition ? "then_branch" : "else_branch";
    const onnx::GraphProto& branch =
        std::find_if(node.attribute().begin(), node.attribute().end(), [&](const AttributeProto& attribute) {
          return attribute.name() == wanted;
        })->g();
    Require(branch.output_size() == node.output_size() && branch.input_size() == 0, "its ", wanted,
            " must have no inputs, and ", node.output_size(), " outputs");
    RequireSupported(branch.node(), outer.opset, functions_);
    Frame frame{outer.opset, outer.depth + 1, outer.prefix, outer.arguments, &outer};
    AddInitializers(branch, frame);
    std::vector<std::string> results;
    for (const onnx::ValueInfoProto& output : branch.output()) results.push_back(output.name());
    return RunBody(branch.node(), results, frame);
  }

  std::string file_;
  WeightFolder folder_;
  onnx::ModelProto model_;
  LocalFunctions functions_;
  PyTorchExport pytorch_;
  OpsetConverter converter_;
  Assembly assembly_;
  Program program_;
  // The inputs, which beat initializers of the same name.
  std::unordered_set<std::string> overridden_;
};

void Read(const std::string& path, const Attrs& options, const Module& module) {
  const std::filesystem::path file = path;
  At("cannot import " + path,
     [&] { Importer(ReadModelFile(path), file.filename(), file.parent_path().string(), options, module).Run(); });
}

void ReadBytes(std::string_view bytes, const std::string& source_name, const Attrs& options, const Module& module) {
  At("cannot import " + source_name,
     [&] { Importer(ReadModelBytes(bytes), source_name, std::nullopt, options, module).Run(); });
}

// These entries are only there for `tandem plugins` to list.
void AddSupportedOps(Registrar& registrar) {
  struct Entry {
    size_t size = sizeof(Entry);
  };
  for (const Lowering& lowering : AllLowerings()) registrar.Add("onnx_op", lowering.op, Entry());
}

}  // namespace
}  // namespace tandem::importers::onnx_import

TANDEM_PLUGIN(registrar) {
  namespace onnx_import = tandem::importers::onnx_import;
  tandem::AddImporter(registrar, {.extension = "onnx",
                                  .summary = "Reads ONNX models, for inference and training.",
                                  .read = onnx_import::Read,
                                  .read_bytes = onnx_import::ReadBytes});
  onnx_import::AddSupportedOps(registrar);
}
