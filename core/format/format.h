// The two stored forms of a module, which docs/ir.md describes.
#ifndef CORE_FORMAT_FORMAT_H_
#define CORE_FORMAT_FORMAT_H_

#include <string>
#include <string_view>

#include "core/ir/module.h"
#include "core/ir/verifier.h"

namespace tandem::core {

// Of both forms.
inline constexpr int kFormatVersion = 2;

// The first line of a module that has unknown attributes ends in "lenient", so that it opens again.
std::string PrintText(const Module& module);
// Verifies the module. Errors start with "SOURCE:LINE:COLUMN: ".
ModulePtr ParseText(std::string_view text, std::string_view source_name);

std::string PrintBinary(const Module& module);
bool LooksBinary(std::string_view bytes);
// Verifies the module.
ModulePtr ParseBinary(std::string_view bytes, std::string_view source_name);

// Shared by both readers.
inline void RequireKnownVersion(int64_t version) {
  if (version >= 1 && version <= kFormatVersion) return;
  Fail(Code::kInvalidArgument, "the file has format version ", version, ", but this Tandem reads up to version ",
       kFormatVersion, version > kFormatVersion ? "; upgrade Tandem" : "");
}

// Rewrites a module that was read from a file of that version, so that it keeps its meaning.
void Migrate(Module& module, int64_t version);

inline void AddAttrs(const Attrs& attrs, AttrTable& table) {
  RequireFew(table.entries().size() + attrs.size(), "attributes on one thing");
  for (const auto& [name, value] : attrs) {
    Require(!table.has(name.c_str()), "the attribute '", name, "' is given twice");
    table.set(name, value);
  }
}

// Checks the size before it allocates.
inline Tensor TensorFromBytes(const Type& type, std::string_view bytes) {
  type.Validate();
  Require(IsKnown(type.shape) && type.bytes() == static_cast<int64_t>(bytes.size()), "a tensor of type ", type,
          " cannot have ", bytes.size(), " bytes");
  Require(type.dtype != DType::kBool || bytes.find_first_not_of(std::string_view("\0\1", 2)) == std::string_view::npos,
          "a bool tensor's bytes must be 0 or 1");
  Tensor tensor(type);
  bytes.copy(static_cast<char*>(tensor.raw()), bytes.size());
  return tensor;
}

}  // namespace tandem::core

#endif  // CORE_FORMAT_FORMAT_H_
