// Reading an ONNX file, and the tensors and attributes in it. Nothing in the file is trusted.
#ifndef PLUGINS_IMPORTERS_ONNX_MODEL_FILE_H_
#define PLUGINS_IMPORTERS_ONNX_MODEL_FILE_H_

#include <string>

#include "onnx/onnx_pb.h"
#include "tandem/attr.h"

namespace tandem::onnx_import {

// With functions expanded.
inline constexpr int64_t kMaxNodes = 10'000'000;

onnx::ModelProto ReadModelFile(const std::string& path);

// `folder` is the model's. Weight files must lie in it, or below it.
Tensor ReadTensor(const onnx::TensorProto& proto, const std::string& folder);
Attr ReadAttribute(const onnx::AttributeProto& proto, const std::string& folder);

// For messages: "node 'fc1' (Gemm)", or "the Gemm node of 'y'" if it has no name.
std::string Describe(const onnx::NodeProto& node);

}  // namespace tandem::onnx_import

#endif  // PLUGINS_IMPORTERS_ONNX_MODEL_FILE_H_
