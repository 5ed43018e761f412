#include "plugins/importers/onnx/old_opsets.h"

#include "tandem/error.h"

// The header that declares this also defines every adapter, and takes half a minute to compile.
namespace onnx::version_conversion {
ModelProto ConvertVersion(const ModelProto& model, int target_version);
}  // namespace onnx::version_conversion

namespace tandem::importers::onnx_import {
namespace {

// Names the node's inputs and outputs by their positions.
onnx::ModelProto ModelOf(onnx::NodeProto node, int opset) {
  onnx::ModelProto model;
  model.set_ir_version(onnx::IR_VERSION);
  model.add_opset_import()->set_version(opset);
  onnx::GraphProto& graph = *model.mutable_graph();
  for (int i = 0; i < node.input_size(); ++i) {
    node.set_input(i, Str("input ", i));
    graph.add_input()->set_name(node.input(i));
  }
  for (int i = 0; i < node.output_size(); ++i) {
    node.set_output(i, Str("output ", i));
    graph.add_output()->set_name(node.output(i));
  }
  node.clear_name();
  node.clear_domain();
  node.clear_doc_string();
  *graph.add_node() = std::move(node);
  return model;
}

onnx::FunctionProto FunctionOf(const onnx::GraphProto& graph) {
  onnx::FunctionProto function;
  function.add_opset_import()->set_version(kOldestLoweredOpset);
  for (const onnx::ValueInfoProto& input : graph.input()) {
    if (input.name().starts_with("input ")) function.add_input(input.name());
  }
  for (const onnx::ValueInfoProto& output : graph.output()) function.add_output(output.name());
  *function.mutable_node() = graph.node();
  for (const onnx::TensorProto& tensor : graph.initializer()) {
    onnx::NodeProto& constant = *function.add_node();
    constant.set_op_type("Constant");
    constant.add_output(tensor.name());
    onnx::AttributeProto& value = *constant.add_attribute();
    value.set_name("value");
    value.set_type(onnx::AttributeProto::TENSOR);
    *value.mutable_t() = tensor;
  }
  return function;
}

}  // namespace

bool OpsetConverter::IsNeededFor(const onnx::OpSchema& schema, int opset) {
  // The first two have only gained types. The converter would give the other two the coordinates of opset 11, which
  // lie half a pixel away.
  for (const char* op : {"Constant", "If", "Resize", "Upsample"}) {
    if (schema.Name() == op) return false;
  }
  return schema.since_version() <= opset && opset < kOldestLoweredOpset &&
         &schema != onnx::OpSchemaRegistry::Schema(schema.Name(), kOldestLoweredOpset);
}

const onnx::FunctionProto& OpsetConverter::Convert(onnx::NodeProto node, int opset) {
  const onnx::ModelProto model = ModelOf(std::move(node), opset);
  const std::string key = model.SerializeAsString();
  if (!converted_.contains(key)) {
    try {
      converted_[key] = FunctionOf(onnx::version_conversion::ConvertVersion(model, kOldestLoweredOpset).graph());
    } catch (const std::exception& error) {
      // The message starts with a line of libonnx's source.
      const std::string_view message = error.what();
      Fail(Code::kUnimplemented, "libonnx cannot convert it from opset ", opset, ":",
           message.substr(message.rfind(':') + 1));
    }
  }
  return converted_[key];
}

}  // namespace tandem::importers::onnx_import
