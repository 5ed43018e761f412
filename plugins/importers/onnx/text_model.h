// For tests: ONNX models from their text form.
#ifndef PLUGINS_IMPORTERS_ONNX_TEXT_MODEL_H_
#define PLUGINS_IMPORTERS_ONNX_TEXT_MODEL_H_

#include <string>

#include "onnx/defs/parser.h"
#include "tandem/error.h"

namespace tandem::importers::onnx_import {

// `text` is a graph, and then any functions of the domain "local".
inline onnx::ModelProto TextModel(const std::string& text, int opset = 21) {
  const std::string whole = Str("<ir_version: 10, opset_import: [\"\": ", opset, ", \"local\": 1]>\n", text);
  onnx::ModelProto model;
  const onnx::Common::Status status = onnx::OnnxParser::Parse(model, whole.c_str());
  Require(status.IsOK(), status.ErrorMessage());
  return model;
}

}  // namespace tandem::importers::onnx_import

#endif  // PLUGINS_IMPORTERS_ONNX_TEXT_MODEL_H_
