// Reads the nodes of opsets 7 to 10, through libonnx's version converter.
#ifndef PLUGINS_IMPORTERS_ONNX_OLD_OPSETS_H_
#define PLUGINS_IMPORTERS_ONNX_OLD_OPSETS_H_

#include <map>
#include <string>

#include "onnx/defs/schema.h"

namespace tandem::importers::onnx_import {

inline constexpr int kOldestOpset = 7;
// The lowerings know each op as it is in this opset and in later ones.
inline constexpr int kOldestLoweredOpset = 11;

class OpsetConverter {
 public:
  // Whether the op has changed since the version that `schema` describes, and its lowering does not know the old form.
  static bool IsNeededFor(const onnx::OpSchema& schema, int opset);

  // Gives a function without attributes that does in kOldestLoweredOpset what the node does in `opset`. The node must
  // have passed its schema's checks. The converter sees it alone, so it neither copies weights nor meets a bad graph.
  const onnx::FunctionProto& Convert(onnx::NodeProto node, int opset);

 private:
  // By the model that the converter was given. A conversion is slow, and most nodes are like an earlier one.
  std::map<std::string, onnx::FunctionProto> converted_;
};

}  // namespace tandem::importers::onnx_import

#endif  // PLUGINS_IMPORTERS_ONNX_OLD_OPSETS_H_
