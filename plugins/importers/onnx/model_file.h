// Reading an ONNX file, and the tensors and attributes in it. Nothing in the file is trusted.
#ifndef PLUGINS_IMPORTERS_ONNX_MODEL_FILE_H_
#define PLUGINS_IMPORTERS_ONNX_MODEL_FILE_H_

#include <optional>
#include <string>
#include <string_view>

#include "onnx/onnx_pb.h"
#include "tandem/attr.h"

namespace tandem::importers::onnx_import {

// With functions expanded.
inline constexpr int64_t kMaxNodes = 10'000'000;

onnx::ModelProto ReadModelFile(const std::string& path);
onnx::ModelProto ReadModelBytes(std::string_view bytes);

// The model's folder. Weight files must lie in it, or below it. A model that came as bytes has none, and may name none.
using WeightFolder = std::optional<std::string>;

Tensor ReadTensor(const onnx::TensorProto& proto, const WeightFolder& folder);
Attr ReadAttribute(const onnx::AttributeProto& proto, const WeightFolder& folder);

// For messages: "node 'fc1' (Gemm)", or "the Gemm node of 'y'" if it has no name.
std::string Describe(const onnx::NodeProto& node);

}  // namespace tandem::importers::onnx_import

#endif  // PLUGINS_IMPORTERS_ONNX_MODEL_FILE_H_
