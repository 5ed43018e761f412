// What can be told of a graph before any of it is lowered: its order, and whether its ops are supported.
#ifndef PLUGINS_IMPORTERS_ONNX_SURVEY_H_
#define PLUGINS_IMPORTERS_ONNX_SURVEY_H_

#include <map>
#include <string>
#include <unordered_set>
#include <vector>

#include "onnx/defs/schema.h"

namespace tandem::importers::onnx_import {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

// How deep functions and branches may nest.
inline constexpr int kMaxNesting = 64;

// The version of ONNX's own ops among `imports`, or `otherwise`. Throws if it is newer than libonnx.
int OpsetOf(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports, int otherwise);

// The node's op, after its domain unless that is ONNX's own.
std::string QualifiedOp(const onnx::NodeProto& node);
// Null if libonnx does not know the op in that opset.
const onnx::OpSchema* SchemaOf(const onnx::NodeProto& node, int opset);
bool IsSupported(const onnx::NodeProto& node, int opset);

// The names that the nodes read, in their branches too.
std::unordered_set<std::string> NamesReadBy(const Nodes& nodes);

// Producers come first, and otherwise the file's order is kept. Throws if there is a cycle.
std::vector<const onnx::NodeProto*> InRunningOrder(const Nodes& nodes);

class LocalFunctions {
 public:
  explicit LocalFunctions(const onnx::ModelProto& model);

  // Null if the node calls none.
  const onnx::FunctionProto* CalledBy(const onnx::NodeProto& node) const;

 private:
  std::map<std::vector<std::string>, const onnx::FunctionProto*> by_id_;
};

// Throws one error that lists all unsupported ops in the nodes and the functions that they call. A branch of an If may
// never be taken, so its ops alone are no error. Also refuses functions that are recursive or expand too far.
void RequireSupported(const Nodes& nodes, int opset, const LocalFunctions& functions);

}  // namespace tandem::importers::onnx_import

#endif  // PLUGINS_IMPORTERS_ONNX_SURVEY_H_
