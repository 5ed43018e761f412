#include "plugins/importers/onnx/model_file.h"

#include <google/protobuf/io/zero_copy_stream_impl.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>

#include "core/base/wire_lists.h"
#include "plugins/importers/common/files.h"
#include "plugins/importers/onnx/element_type.h"

namespace tandem::importers::onnx_import {
namespace {

namespace fs = std::filesystem;
using onnx::AttributeProto;
using onnx::TensorProto;

int64_t ByteCount(const onnx::StringStringEntryProto& entry) {
  const std::string& text = entry.value();
  int64_t number = -1;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), number).ptr;
  Require(number >= 0 && end == text.data() + text.size(), "its ", entry.key(), " in the weight file is '", text,
          "', which is not a number of bytes");
  return number;
}

Tensor ReadExternal(const TensorProto& proto, const Type& type, const WeightFolder& folder) {
  std::string location;
  int64_t offset = 0;
  int64_t length = type.bytes();
  for (const onnx::StringStringEntryProto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = ByteCount(entry);
    if (entry.key() == "length") length = ByteCount(entry);
  }
  Require(!location.empty() && location.find('\0') == std::string::npos, "it is external, but names no weight file");
  Require(folder.has_value(), "its data is in the external file '", location,
          "', which a model given as bytes cannot refer to; give the model's path, or save it without external data");
  const fs::path relative = fs::path(location).lexically_normal();
  Require(relative.is_relative() && *relative.begin() != "..", "the weight path '", location, "' ",
          relative.is_relative() ? "climbs out of" : "is absolute, and may lie outside",
          " the model's folder; keep weight files in that folder, or below it");
  Require(length == type.bytes(), type, " takes ", type.bytes(), " bytes, but its length in the weight file is ",
          length);

  return ReadWeightFile(*folder / relative, type, offset);
}

// Each of `count` items of `size` bytes holds an element in its low bytes.
Tensor FromItems(const Type& type, const void* items, int64_t count, int64_t size) {
  Require(count == type.elements(), type, " has ", type.elements(), " elements, but the file holds ", count);
  const Tensor tensor(type);
  const int64_t kept = SizeOf(type.dtype);
  if (kept == size && count > 0) std::memcpy(tensor.raw(), items, tensor.bytes());
  for (int64_t i = 0; kept != size && i < count; ++i) {
    std::memcpy(static_cast<char*>(tensor.raw()) + i * kept, static_cast<const char*>(items) + i * size, kept);
  }
  return tensor;
}

Tensor ReadElements(const TensorProto& proto, const Type& type, const WeightFolder& folder) {
  if (proto.data_location() == TensorProto::EXTERNAL) return ReadExternal(proto, type, folder);
  if (proto.has_raw_data()) {
    const int64_t bytes = std::ssize(proto.raw_data());
    Require(bytes == type.bytes(), type, " takes ", type.bytes(), " bytes, but the file holds ", bytes);
    return FromItems(type, proto.raw_data().data(), type.elements(), SizeOf(type.dtype));
  }
  const auto from = [&](const auto& field) { return FromItems(type, field.data(), field.size(), sizeof field[0]); };
  if (type.dtype == DType::kF32) return from(proto.float_data());
  if (type.dtype == DType::kF64) return from(proto.double_data());
  if (type.dtype == DType::kI64) return from(proto.int64_data());
  return type.dtype == DType::kU32 || type.dtype == DType::kU64 ? from(proto.uint64_data()) : from(proto.int32_data());
}

// `open` gives a new stream of the model's `size` bytes each time that it is called. `what` names them in errors.
template <class Open>
onnx::ModelProto ParseModel(const char* what, uint64_t size, const Open& open) {
  Require(size > 0, what, " is empty");
  Require(size <= INT32_MAX, what, " is over protobuf's limit of 2 GiB; save its weights externally");
  if (size > kMaxNodes) {
    auto stream = open();
    google::protobuf::io::CodedInputStream input(&stream);
    Require(core::LongestList(input, onnx::ModelProto::descriptor(), onnx::NodeProto::descriptor()) <= kMaxNodes,
            "the model has over ", kMaxNodes, " nodes");
  }
  auto stream = open();
  onnx::ModelProto model;
  // The opsets are written after the graph.
  Require(model.ParseFromZeroCopyStream(&stream) && model.has_graph() && model.opset_import_size() > 0, what,
          " is cut off, damaged or not an ONNX model; export or download it again");
  return model;
}

}  // namespace

onnx::ModelProto ReadModelFile(const std::string& path) {
  std::ifstream file = OpenModelFile(path, "the file");
  onnx::ModelProto model = ParseModel("the file", fs::file_size(path), [&] {
    file.clear();
    file.seekg(0);
    return google::protobuf::io::IstreamInputStream(&file);
  });
  // Protobuf takes a failed read for the end of the file.
  Require(file.eof(), "cannot read the file to its end");
  return model;
}

onnx::ModelProto ReadModelBytes(std::string_view bytes) {
  return ParseModel("the data", bytes.size(), [&] {
    return google::protobuf::io::ArrayInputStream(bytes.data(), static_cast<int>(bytes.size()));
  });
}

Tensor ReadTensor(const TensorProto& proto, const WeightFolder& folder) {
  const Type type{ElementType(proto.data_type()), Shape(proto.dims().begin(), proto.dims().end())};
  Require(IsKnown(type.shape), "the shape ", type.shape, " has a negative dimension");
  try {
    type.Validate();
  } catch (const Error& error) {
    Fail(error.code(), "its size overflows or is invalid: ", error.what());
  }
  Require(!proto.has_segment(), "a tensor in segments is not supported");
  const Tensor tensor = ReadElements(proto, type, folder);
  auto* bytes = static_cast<uint8_t*>(tensor.raw());
  if (type.dtype == DType::kBool) std::replace_if(bytes, bytes + tensor.bytes(), [](uint8_t x) { return x > 1; }, 1);
  return tensor;
}

Attr ReadAttribute(const AttributeProto& proto, const WeightFolder& folder) {
  // clang-format off
  switch (proto.type()) {
    case AttributeProto::FLOAT: return proto.f();
    case AttributeProto::INT: return proto.i();
    case AttributeProto::STRING: return proto.s();
    case AttributeProto::TENSOR: return ReadTensor(proto.t(), folder);
    case AttributeProto::FLOATS: return std::vector<float>(proto.floats().begin(), proto.floats().end());
    case AttributeProto::INTS: return Shape(proto.ints().begin(), proto.ints().end());
    default: Fail(Code::kUnimplemented, "the attribute '", proto.name(), "' has the unsupported type ",
                  AttributeProto::AttributeType_Name(proto.type()));
  }
  // clang-format on
}

std::string Describe(const onnx::NodeProto& node) {
  if (!node.name().empty()) return Str("node '", node.name(), "' (", node.op_type(), ")");
  return Str("the ", node.op_type(), " node of '", node.output_size() > 0 ? node.output(0) : "", "'");
}

DType ElementType(int64_t number) {
  for (int i = 0; i < internal::kDTypeCount; ++i) {
    if (ElementTypeNumber(static_cast<DType>(i)) == number) return static_cast<DType>(i);
  }
  const bool named = number == static_cast<int>(number) && TensorProto::DataType_IsValid(static_cast<int>(number));
  std::string name = named ? TensorProto::DataType_Name(static_cast<int>(number)) : Str(number);
  for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
  Fail(Code::kUnimplemented, "the element type ", name,
       " is not supported; Tandem has bool, i8, u8, i16, i32, u32, i64, u64, f16, bf16, f32 and f64");
}

int ElementTypeNumber(DType dtype) {
  constexpr int kNumbers[] = {TensorProto::BOOL,    TensorProto::INT8,     TensorProto::UINT8, TensorProto::INT16,
                              TensorProto::INT32,   TensorProto::UINT32,   TensorProto::INT64, TensorProto::UINT64,
                              TensorProto::FLOAT16, TensorProto::BFLOAT16, TensorProto::FLOAT, TensorProto::DOUBLE};
  return kNumbers[static_cast<int>(dtype)];
}

}  // namespace tandem::importers::onnx_import
