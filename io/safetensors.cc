// A .safetensors file is the length of a JSON header, the header, and the tensors' bytes.
#include <algorithm>
#include <optional>

#include "core/base/context.h"
#include "io/formats.h"
#include "io/json.h"

namespace tandem::io {
namespace {

// In the order of DType.
constexpr std::string_view kTypeNames[] = {"BOOL", "I8",  "U8",  "I16",  "I32", "U32",
                                           "I64",  "U64", "F16", "BF16", "F32", "F64"};
constexpr const char* kMetadata = "__metadata__";

struct Entry {
  std::string name;
  Type type;
  bool is_uint16;
  int64_t offset;
};

// Gives nothing if Tandem lacks the element type.
std::optional<Entry> ParseEntry(const std::string& name, const Attrs& fields) {
  const auto dtype = fields.get<std::string>("dtype");
  const auto* known = std::find(std::begin(kTypeNames), std::end(kTypeNames), dtype == "U16" ? "BF16" : dtype);
  if (known == std::end(kTypeNames)) return std::nullopt;
  const Type type{static_cast<DType>(known - kTypeNames), fields.get<Shape>("shape")};
  type.Validate();
  const auto range = fields.get<Shape>("data_offsets");
  Require(range.size() == 2 && range[0] >= 0 && range[1] >= range[0] && range[1] - range[0] == type.bytes(),
          "the offsets ", range, " do not fit the type ", type);
  return Entry{name, type, dtype == "U16", range[0]};
}

// Some tensors are copied, so shared bytes would let a small file fill the memory.
void RequireNoOverlap(std::vector<Entry> entries) {
  std::erase_if(entries, [](const Entry& entry) { return entry.type.bytes() == 0; });
  std::ranges::stable_sort(entries, {}, &Entry::offset);
  for (size_t i = 1; i < entries.size(); ++i) {
    Require(entries[i].offset - entries[i - 1].offset >= entries[i - 1].type.bytes(), "the bytes of '",
            entries[i - 1].name, "' and '", entries[i].name, "' overlap");
  }
}

}  // namespace

TensorFile ReadSafetensors(const FileBytes& file) {
  constexpr uint64_t kLongestHeader = 100'000'000;
  uint64_t length = 0;
  std::memcpy(&length, file.bytes().data(), sizeof length);
  Require(length <= std::min(kLongestHeader, file.bytes().size() - sizeof length), "the header is cut off or too long");
  TensorFile tensors;
  std::vector<Entry> entries;
  for (const Attrs::Entry& field : FromJson(file.bytes().substr(sizeof length, length)).AsDict()) {
    core::InContext([&] { return Str("'", field.first, "'"); },
                    [&] {
                      if (field.first == kMetadata) {
                        tensors.metadata = field.second.AsDict();
                      } else if (const std::optional<Entry> entry = ParseEntry(field.first, field.second.AsDict())) {
                        entries.push_back(*entry);
                      } else {
                        tensors.tensors[field.first].refusal = Str(
                            "the element type ", field.second.AsDict().get<std::string>("dtype"), " is not supported");
                      }
                    });
  }
  RequireNoOverlap(entries);
  for (const Entry& entry : entries) {
    tensors.tensors[entry.name] = core::InContext(
        [&] { return Str("'", entry.name, "'"); },
        [&] { return Normalize(file.TensorAt(sizeof length + length + entry.offset, entry.type), entry.is_uint16); });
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

}  // namespace tandem::io
