#include "plugins/importers/onnx/pytorch.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "plugins/importers/common/lowering.h"

namespace tandem::importers::onnx_import {
namespace {

constexpr const char* kAtenCallKey = "pkg.torch.onnx.fx_node";

template <class Proto>
std::string_view Metadata(const Proto& proto, std::string_view key) {
  for (const onnx::StringStringEntryProto& entry : proto.metadata_props()) {
    if (entry.key() == key) return entry.value();
  }
  return "";
}

// Gives "" if either mark is absent.
std::string_view Between(std::string_view text, std::string_view before, std::string_view after) {
  const size_t start = text.find(before);
  if (start == std::string_view::npos) return "";
  text.remove_prefix(start + before.size());
  return absl::StrContains(text, after) ? text.substr(0, text.find(after)) : "";
}

// Reads a Python list of strings, such as ['a', 'b'].
std::vector<std::string> QuotedWords(std::string_view list) {
  const std::vector<std::string> parts = absl::StrSplit(list, '\'');
  std::vector<std::string> words;
  for (size_t i = 1; i + 1 < parts.size(); i += 2) words.push_back(parts[i]);
  return words;
}

template <class... Parts>
[[noreturn]] void RefuseToTrain(const Parts&... cause) {
  Fail(Code::kInvalidArgument, "the model cannot be trained, since the exporter ", cause...,
       "; export it with optimize=False, and without dynamo=False");
}

bool IsTransposeOf(const onnx::TensorProto& a, const onnx::TensorProto& b) {
  if (a.dims_size() != 2 || b.dims_size() != 2 || a.dims(0) != b.dims(1) || a.dims(1) != b.dims(0)) return false;
  const std::string_view bytes[] = {a.raw_data(), b.raw_data()};
  const auto rows = static_cast<size_t>(a.dims(0));
  const auto columns = static_cast<size_t>(a.dims(1));
  if (bytes[0].size() != bytes[1].size() || rows == 0 || columns == 0 || bytes[0].size() / rows < columns) return false;
  const size_t size = bytes[0].size() / rows / columns;
  for (size_t i = 0; i < rows * columns; ++i) {
    if (bytes[0].substr(i * size, size) != bytes[1].substr((i % columns * rows + i / columns) * size, size))
      return false;
  }
  return true;
}

}  // namespace

AtenCall::AtenCall(const onnx::NodeProto& node) {
  const std::string_view call = Metadata(node, kAtenCallKey);
  const std::string_view overload = Between(call, "target=torch.ops.", "]");
  op = overload.substr(0, overload.rfind('.'));
  // The items of a list count as arguments too. None of the ops that are read by position takes a list.
  arguments = absl::StrSplit(Between(call, "(args = (", "), kwargs"), absl::ByAnyChar(", []()"), absl::SkipEmpty());
}

PyTorchExport::PyTorchExport(const onnx::ModelProto& model) : is_from_pytorch_(model.producer_name() == "pytorch") {
  const onnx::GraphProto& graph = model.graph();
  for (const onnx::TensorProto& tensor : graph.initializer()) initializers_.insert(tensor.name());
  ReadSignature(std::string(Metadata(graph, "pkg.torch.export.ExportedProgram.graph_signature")));
  for (const onnx::ValueInfoProto& info : graph.value_info()) {
    const std::string_view sources = Metadata(info, "pkg.onnxscript.optimizer.folded_from");
    if (!sources.empty() && initializers_.contains(info.name())) folded_from_[info.name()] = QuotedWords(sources);
  }
  if (inputs_.empty()) return;
  for (const onnx::NodeProto& node : graph.node()) FindAliases(node);
}

// Its lines are like "p_fc_weight: PARAMETER target='fc.weight'".
void PyTorchExport::ReadSignature(const std::string& signature) {
  for (const std::string_view line : absl::StrSplit(signature, '\n')) {
    const std::string_view kind = Between(line, ": ", " ");
    const std::string name(Between(line, "target='", "'"));
    const std::string placeholder = Str("%", line.substr(0, line.find(':')));
    if (kind == "BUFFER_MUTATION") mutated_buffers_.insert(name);
    if (line.ends_with(": USER_INPUT")) user_inputs_.insert(placeholder);
    if (line.ends_with(": USER_OUTPUT")) user_outputs_.push_back(placeholder);
    if (kind != "PARAMETER" && kind != "BUFFER" && kind != "CONSTANT_TENSOR") continue;
    inputs_[placeholder] = {name, kind == "PARAMETER"};
    placeholders_[name] = placeholder;
  }
}

// The file has a tied parameter once. Its other name shows where a module uses it that is not the one in its name.
void PyTorchExport::FindAliases(const onnx::NodeProto& node) {
  const std::vector<std::string> scopes = QuotedWords(Metadata(node, "pkg.torch.onnx.name_scopes"));
  if (scopes.size() < 2) return;
  const std::string& module = scopes[scopes.size() - 2];
  for (const std::string& input : node.input()) {
    if (!IsParameter(input)) continue;
    const std::string alias = Str(module, module.empty() ? "" : ".", input.substr(input.rfind('.') + 1));
    const bool is_own_argument = std::ranges::count(AtenCall(node).arguments, placeholders_.at(input)) > 0;
    if (is_own_argument && IsParameter(alias) && !initializers_.contains(alias)) aliases_[input].insert(alias);
  }
}

WeightKind PyTorchExport::KindOf(const std::string& initializer) const {
  if (inputs_.empty()) return WeightKind::kUnknown;
  if (placeholders_.contains(initializer))
    return IsParameter(initializer) ? WeightKind::kParameter : WeightKind::kBuffer;
  const auto sources = folded_from_.find(initializer);
  const auto is_parameter = [&](const std::string& name) { return IsParameter(name); };
  const bool is_folded_parameter = sources != folded_from_.end() && std::ranges::any_of(sources->second, is_parameter);
  return is_folded_parameter ? WeightKind::kParameter : WeightKind::kConstant;
}

std::vector<std::string> PyTorchExport::AliasesOf(const std::string& initializer) const {
  const auto found = aliases_.find(initializer);
  return found == aliases_.end() ? std::vector<std::string>() : std::vector(found->second.begin(), found->second.end());
}

// The older exporter names these nodes so, and gives their outputs the lost tensors' names.
bool PyTorchExport::IsMergedWeight(const onnx::NodeProto& node) const {
  return is_from_pytorch_ && inputs_.empty() && node.op_type() == "Identity" && node.name().starts_with("Identity_") &&
         initializers_.contains(node.input(0));
}

void PyTorchExport::RequireTrainable(const onnx::GraphProto& graph) const {
  if (is_from_pytorch_ && inputs_.empty()) {
    RequireTiesKept(graph);
    TANDEM_LOG(TDM_LOG_WARNING,
               "Training the graph as it stands, since PyTorch's older exporter does not record buffers, ",
               "scalar parameters, detach() or padding_idx; an export with optimize=False and no dynamo=False does");
  }
  if (inputs_.empty()) return;
  std::set<std::string> statistics;
  for (const onnx::NodeProto& node : graph.node()) {
    if (node.op_type() == "BatchNormalization") statistics.insert(node.input().begin(), node.input().end());
  }
  for (const onnx::NodeProto& node : graph.node()) {
    if (absl::StrContains(Metadata(node, "pkg.onnxscript.rewriter.rule_name"), "FuseBatchNorm")) {
      RefuseToTrain("folded a batch norm into the weights of the node '", node.name(), "'");
    }
    const AtenCall call(node);
    Require(call.op != "aten.instance_norm" || call.argument(3) == "None" || call.argument(5) != "True",
            "the model cannot be trained, since the export leaves out the running statistics of the node '",
            node.name(), "'; export it with track_running_stats=False");
    RequireUnmerged(node);
  }
  RequireUnfolded(graph);
  RequireNoCallDropped(graph);
  for (const std::string& buffer : mutated_buffers_) {
    Require(!initializers_.contains(buffer) || statistics.contains(buffer),
            "the model cannot be trained, since its forward ", "pass updates the buffer '", buffer,
            "', and the export leaves that out; export a module that does not");
  }
}

// The optimizer drops a call that changes no value, though it may be a detach(), or a product with a parameter that
// is 1.
void PyTorchExport::RequireNoCallDropped(const onnx::GraphProto& graph) const {
  std::set<std::string> present = user_inputs_;
  std::vector<std::string> used = user_outputs_;
  for (const onnx::NodeProto& node : graph.node()) {
    // The optimizer would have made this an initializer.
    if (node.op_type() == "Constant") return;
    const std::string_view call = Metadata(node, kAtenCallKey);
    present.emplace(call.substr(0, call.find(' ')));
    std::ranges::copy(AtenCall(node).arguments, std::back_inserter(used));
  }
  for (const std::string& name : used) {
    if (!name.starts_with('%') || name.starts_with("%getitem") || present.contains(name) || inputs_.contains(name))
      continue;
    RefuseToTrain("dropped the call '", name.substr(1), "', which may matter to the gradients");
  }
}

// A node whose call names one tensor, which is gone, then has another in its place.
void PyTorchExport::RequireUnmerged(const onnx::NodeProto& node) const {
  const std::vector<std::string> arguments = AtenCall(node).arguments;
  for (const std::string& argument : arguments) {
    const auto lost = inputs_.find(argument);
    if (lost == inputs_.end() || initializers_.contains(lost->second.name)) continue;
    for (const std::string& input : node.input()) {
      if (!placeholders_.contains(input) || (!IsParameter(input) && !lost->second.is_parameter)) continue;
      // Both may be arguments of the one call, and then the node has the survivor twice.
      if (std::ranges::count(node.input(), input) <= std::ranges::count(arguments, placeholders_.at(input))) continue;
      RefuseToTrain("merged '", lost->second.name, "' into '", input, "', which it was equal to");
    }
  }
}

// A parameter that is only laid out anew for its one call, as a linear layer's is transposed, trains as it would have.
void PyTorchExport::RequireUnfolded(const onnx::GraphProto& graph) const {
  std::map<std::string, std::vector<AtenCall>> users;
  for (const onnx::NodeProto& node : graph.node()) {
    for (const std::string& input : node.input()) {
      if (folded_from_.contains(input)) users[input].emplace_back(node);
    }
  }
  std::set<std::string> seen;
  for (const auto& [initializer, sources] : folded_from_) {
    for (const std::string& source : sources) {
      if (!IsParameter(source)) continue;
      const auto takes_it = [&](const AtenCall& call) {
        return std::ranges::count(call.arguments, placeholders_.at(source)) > 0;
      };
      if (sources.size() == 1 && !initializers_.contains(source) && seen.insert(source).second &&
          std::ranges::all_of(users[initializer], takes_it)) {
        continue;
      }
      RefuseToTrain("folded the parameter '", source, "' into the constant '", initializer, "'");
    }
  }
}

// The older exporter stores a linear layer's weight transposed, as a copy, even if an embedding shares it.
void PyTorchExport::RequireTiesKept(const onnx::GraphProto& graph) const {
  for (const onnx::TensorProto& copy : graph.initializer()) {
    if (!copy.name().starts_with("onnx::MatMul")) continue;
    for (const onnx::TensorProto& other : graph.initializer()) {
      if (other.name().starts_with("onnx::") || !IsTransposeOf(copy, other)) continue;
      RefuseToTrain("untied '", other.name(), "' from its transpose '", copy.name(), "'");
    }
  }
}

Value WithAtenGradient(const onnx::NodeProto& node, const Values& inputs, Value output) {
  if (!IsFloat(output.dtype())) return output;
  const AtenCall call(node);
  if (call.op == "aten.detach") return StopGradient(output);
  if (call.op != "aten.embedding" || node.op_type() != "Gather") return output;
  Require(call.argument(3) != "True", "an embedding with scale_grad_by_freq cannot be trained");
  int64_t padding = -1;
  if (!absl::SimpleAtoi(call.argument(2), &padding) || padding < 0) return output;
  const Value ids = As(inputs[1], DType::kI64);
  const Value is_padding = Equal(ids, output.program().Constant(Tensor::Of<int64_t>({}, {padding})));
  return Select(Shaped(is_padding, Joined(ids.shape(), {1})), StopGradient(output), output);
}

void RestoreTrainingMode(onnx::NodeProto& node) {
  if (node.op_type() != "BatchNormalization") return;
  const AtenCall call(node);
  if (!absl::StrContains(call.op, "batch_norm") || call.argument(5) != "True") return;
  auto& attributes = *node.mutable_attribute();
  const auto found = std::ranges::find(attributes, "training_mode", &onnx::AttributeProto::name);
  onnx::AttributeProto& mode = found == attributes.end() ? *attributes.Add() : *found;
  mode.set_name("training_mode");
  mode.set_type(onnx::AttributeProto::INT);
  mode.set_i(1);
}

}  // namespace tandem::importers::onnx_import
