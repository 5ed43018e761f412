// A .safetensors file is the length of a JSON header, the header, and the tensors' bytes.
#include <algorithm>

#include "core/base/context.h"
#include "testing/files/formats.h"
#include "testing/files/json.h"

namespace tandem::files {
namespace {

// In the order of DType.
constexpr std::string_view kTypeNames[] = {"BOOL", "I8",  "U8",  "I16",  "I32", "U32",
                                           "I64",  "U64", "F16", "BF16", "F32", "F64"};
constexpr const char* kMetadata = "__metadata__";

StoredTensor ReadEntry(const FileBytes& file, size_t data_start, const Attrs& entry) {
  const auto dtype = entry.get<std::string>("dtype");
  const auto* known = std::find(std::begin(kTypeNames), std::end(kTypeNames), dtype == "U16" ? "BF16" : dtype);
  Require(known != std::end(kTypeNames), "the element type ", dtype, " is not supported");
  const Type type{static_cast<DType>(known - kTypeNames), entry.get<Shape>("shape")};
  type.Validate();
  const auto range = entry.get<Shape>("data_offsets");
  Require(range.size() == 2 && range[0] >= 0 && range[1] >= range[0] && range[1] - range[0] == type.bytes(),
          "the offsets ", range, " do not fit the type ", type);
  return Normalize(file.TensorAt(data_start + range[0], type), dtype == "U16");
}

}  // namespace

TensorFile ReadSafetensors(const FileBytes& file) {
  constexpr uint64_t kLongestHeader = 100'000'000;
  uint64_t length = 0;
  std::memcpy(&length, file.bytes().data(), sizeof length);
  Require(length <= std::min(kLongestHeader, file.bytes().size() - sizeof length), "the header is cut off or too long");
  TensorFile tensors;
  for (const Attrs::Entry& entry : FromJson(file.bytes().substr(sizeof length, length)).AsDict()) {
    core::InContext([&] { return Str("'", entry.first, "'"); },
                    [&] {
                      if (entry.first == kMetadata) {
                        tensors.metadata = entry.second.AsDict();
                      } else {
                        tensors.tensors[entry.first] = ReadEntry(file, sizeof length + length, entry.second.AsDict());
                      }
                    });
  }
  return tensors;
}

void WriteSafetensors(const std::string& path, const Attrs& tensors, const Attrs& metadata) {
  std::vector<std::pair<std::string, Tensor>> ordered;
  for (const auto& [name, attr] : tensors) ordered.emplace_back(name, attr.AsTensor());
  // Widest first, which aligns every tensor without gaps.
  std::stable_sort(ordered.begin(), ordered.end(),
                   [](const auto& a, const auto& b) { return SizeOf(a.second.dtype()) > SizeOf(b.second.dtype()); });
  std::vector<Attrs::Entry> entries;
  if (!metadata.empty()) entries.emplace_back(kMetadata, metadata);
  std::vector<std::string_view> parts(2);
  int64_t offset = 0;
  for (const auto& [name, tensor] : ordered) {
    Require(name != kMetadata, "a .safetensors file cannot hold a tensor called ", kMetadata);
    entries.emplace_back(name, Attrs{{"dtype", kTypeNames[static_cast<int>(tensor.dtype())]},
                                     {"shape", tensor.shape()},
                                     {"data_offsets", Shape{offset, offset + tensor.bytes()}}});
    parts.push_back(BytesOf(tensor));
    offset += tensor.bytes();
  }
  std::string header = ToJson(Attrs(std::move(entries)));
  header.append(-header.size() % 8, ' ');
  const uint64_t length = header.size();
  parts[0] = {reinterpret_cast<const char*>(&length), sizeof length};
  parts[1] = header;
  WriteFile(path, parts);
}

}  // namespace tandem::files
