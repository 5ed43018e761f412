#include "plugins/importers/paddle/weight_file.h"

#include <algorithm>

#include "plugins/importers/common/files.h"

namespace tandem::importers::paddle_import {
namespace {

void AppendVarint(uint64_t number, std::string& bytes) {
  for (; number >= 128; number >>= 7) bytes += static_cast<char>(number % 128 + 128);
  bytes += static_cast<char>(number);
}

// The bytes that Paddle writes before the elements of a tensor. 16 zeros give two versions and say that there are no
// sequence lengths. Then come the size of a protobuf message, and that message, with the element type and the shape.
std::string HeaderFor(const Type& type) {
  // Paddle's numbers for the element types, in the order of DType.
  constexpr uint64_t kNumbers[] = {0, 21, 20, 1, 2, 37, 3, 38, 4, 22, 5, 6};
  std::string message = "\x08";
  AppendVarint(kNumbers[static_cast<int>(type.dtype)], message);
  for (const int64_t dim : type.shape) AppendVarint(dim, message += '\x10');
  return std::string(16, '\0') + static_cast<char>(message.size()) + std::string(3, '\0') + message;
}

}  // namespace

std::map<std::string, Tensor> ReadWeights(const std::string& path, const std::map<std::string, Type>& types) {
  const std::string what = "the weight file " + path;
  Require(OpenModelFile(path, what).peek() != 0x80, what,
          " is a pickle, which Tandem never loads; save the weights with paddle.jit.save or paddle.static.save_vars");
  std::map<std::string, Tensor> tensors;
  int64_t offset = 0;
  for (const auto& [name, type] : types) {
    const std::string header = HeaderFor(type);
    const Tensor found = ReadWeightFile(path, {DType::kU8, {std::ssize(header)}}, offset);
    Require(std::memcmp(found.raw(), header.data(), header.size()) == 0, what, " is not this program's: its tensor ",
            tensors.size(), " should be '", name, "', of type ", type);
    const Tensor& tensor = tensors[name] = ReadWeightFile(path, type, offset += std::ssize(header));
    offset += tensor.bytes();
    if (type.dtype != DType::kBool) continue;
    auto* bytes = static_cast<uint8_t*>(tensor.raw());
    std::transform(bytes, bytes + tensor.bytes(), bytes, [](uint8_t byte) { return byte != 0; });
  }
  Require(static_cast<int64_t>(std::filesystem::file_size(path)) == offset, what,
          " is not this program's: it holds more than the program's ", types.size(), " variables");
  return tensors;
}

}  // namespace tandem::importers::paddle_import
