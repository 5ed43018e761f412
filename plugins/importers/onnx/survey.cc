#include "plugins/importers/onnx/survey.h"

#include <algorithm>
#include <queue>
#include <unordered_map>

#include "plugins/importers/common/errors.h"
#include "plugins/importers/onnx/model_file.h"
#include "plugins/importers/onnx/node.h"
#include "plugins/importers/onnx/old_opsets.h"

namespace tandem::importers::onnx_import {
namespace {

bool IsStandard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

int NewestOpset() { return onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second; }

// Protobuf limits how deep graphs nest.
void AddNamesReadBy(const onnx::NodeProto& node, std::vector<std::string>& names) {
  names.insert(names.end(), node.input().begin(), node.input().end());
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    for (const onnx::NodeProto& inner : attribute.g().node()) AddNamesReadBy(inner, names);
    for (const onnx::ValueInfoProto& output : attribute.g().output()) names.push_back(output.name());
  }
}

// `waiting` counts each node's producers that never ran.
[[noreturn]] void FailOnCycle(const Nodes& nodes, const std::vector<std::vector<int>>& producers,
                              const std::vector<int>& waiting) {
  std::vector<bool> seen(nodes.size());
  int at = 0;
  while (waiting[at] == 0) ++at;
  while (!seen[at]) {
    seen[at] = true;
    at = *std::ranges::find_if(producers[at], [&](int producer) { return waiting[producer] > 0; });
  }
  Fail(Code::kInvalidArgument, "the graph has a cycle: ", Describe(nodes[at]), " depends on its own output");
}

class Survey {
 public:
  explicit Survey(const LocalFunctions& functions) : functions_(functions) {}

  // Gives the number of nodes once functions are expanded.
  int64_t Visit(const Nodes& nodes, int opset, int depth, bool in_branch) {
    Require(depth <= kMaxNesting, "functions and branches nest more than ", kMaxNesting, " deep");
    int64_t total = 0;
    for (const onnx::NodeProto& node : nodes) {
      ++total;
      if (const onnx::FunctionProto* function = functions_.CalledBy(node)) {
        total += VisitFunction(*function, opset, depth, in_branch);
      } else if (!IsSupported(node, opset)) {
        Note(node, opset, in_branch);
      }
      for (const onnx::AttributeProto& attribute : node.attribute()) {
        if (attribute.has_g()) total += Visit(attribute.g().node(), opset, depth + 1, true);
      }
      Require(total <= kMaxNodes, "with its functions expanded, the model has over ", kMaxNodes, " nodes");
    }
    return total;
  }

  void Report() const {
    if (!is_certain_) return;
    unsupported_.Throw(
        Str("`tandem plugins` lists the supported ones, of opsets ", kOldestOpset, " to ", NewestOpset()));
  }

 private:
  int64_t VisitFunction(const onnx::FunctionProto& function, int opset, int depth, bool in_branch) {
    const auto [size, is_new] = sizes_.try_emplace({&function, in_branch}, -1);
    if (is_new) size->second = Visit(function.node(), OpsetOf(function.opset_import(), opset), depth + 1, in_branch);
    Require(size->second >= 0, "the function '", function.name(), "' calls itself, which is a cycle");
    return size->second;
  }

  void Note(const onnx::NodeProto& node, int opset, bool in_branch) {
    std::string op = QualifiedOp(node);
    if (FindLowering(op) != nullptr) op += Str(" in opset ", opset);
    if (noted_.insert(&node).second) unsupported_.Add(op, Describe(node));
    is_certain_ = is_certain_ || !in_branch;
  }

  const LocalFunctions& functions_;
  // -1 while the function is being visited.
  std::map<std::pair<const onnx::FunctionProto*, bool>, int64_t> sizes_;
  UnsupportedOps unsupported_;
  std::unordered_set<const onnx::NodeProto*> noted_;
  bool is_certain_ = false;
};

}  // namespace

int OpsetOf(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports, int otherwise) {
  for (const onnx::OperatorSetIdProto& import : imports) {
    if (!IsStandard(import.domain())) continue;
    Require(import.version() >= 1 && import.version() <= NewestOpset(), "opset ", import.version(),
            " is not supported; export with an opset from ", kOldestOpset, " to ", NewestOpset());
    return static_cast<int>(import.version());
  }
  return otherwise;
}

std::string QualifiedOp(const onnx::NodeProto& node) {
  return IsStandard(node.domain()) ? node.op_type() : Str(node.domain(), ".", node.op_type());
}

const onnx::OpSchema* SchemaOf(const onnx::NodeProto& node, int opset) {
  if (!IsStandard(node.domain())) return nullptr;
  // ONNX Runtime writes this op into any opset, as ONNX later came to define it.
  return onnx::OpSchemaRegistry::Schema(node.op_type(),
                                        node.op_type() == "LayerNormalization" ? std::max(opset, 17) : opset);
}

bool IsSupported(const onnx::NodeProto& node, int opset) {
  if (FindLowering(QualifiedOp(node)) == nullptr) return false;
  const onnx::OpSchema* schema = SchemaOf(node, opset);
  if (schema == nullptr)
    return SchemaOf(node, NewestOpset()) == nullptr && node.op_type().find('.') == std::string::npos;
  // An older opset will do for an op that has not changed since.
  return !schema->deprecated() && (opset >= kOldestOpset || schema == SchemaOf(node, kOldestOpset));
}

std::unordered_set<std::string> NamesReadBy(const Nodes& nodes) {
  std::vector<std::string> names;
  for (const onnx::NodeProto& node : nodes) AddNamesReadBy(node, names);
  return {names.begin(), names.end()};
}

std::vector<const onnx::NodeProto*> InRunningOrder(const Nodes& nodes) {
  std::unordered_map<std::string, int> producer_of;
  for (int i = 0; i < nodes.size(); ++i) {
    for (const std::string& output : nodes[i].output()) {
      Require(output.empty() || producer_of.emplace(output, i).second, "the tensor '", output, "' is defined twice");
    }
  }
  std::vector<std::vector<int>> producers(nodes.size());
  std::vector<std::vector<int>> users(nodes.size());
  std::vector<int> waiting(nodes.size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < nodes.size(); ++i) {
    std::vector<std::string> names;
    AddNamesReadBy(nodes[i], names);
    for (const std::string& name : names) {
      const auto producer = producer_of.find(name);
      if (producer == producer_of.end()) continue;
      producers[i].push_back(producer->second);
      users[producer->second].push_back(i);
      ++waiting[i];
    }
    if (waiting[i] == 0) ready.push(i);
  }
  std::vector<const onnx::NodeProto*> order;
  while (!ready.empty()) {
    const int next = ready.top();
    ready.pop();
    order.push_back(&nodes[next]);
    for (const int user : users[next]) {
      if (--waiting[user] == 0) ready.push(user);
    }
  }
  if (std::ssize(order) < nodes.size()) FailOnCycle(nodes, producers, waiting);
  return order;
}

LocalFunctions::LocalFunctions(const onnx::ModelProto& model) {
  for (const onnx::FunctionProto& function : model.functions()) {
    Require(by_id_.insert({{function.domain(), function.name(), function.overload()}, &function}).second,
            "the function '", function.name(), "' is defined twice");
  }
}

const onnx::FunctionProto* LocalFunctions::CalledBy(const onnx::NodeProto& node) const {
  const auto found = by_id_.find({node.domain(), node.op_type(), node.overload()});
  return found == by_id_.end() ? nullptr : found->second;
}

void RequireSupported(const Nodes& nodes, int opset, const LocalFunctions& functions) {
  Survey survey(functions);
  survey.Visit(nodes, opset, 0, false);
  survey.Report();
}

}  // namespace tandem::importers::onnx_import
