// The readers and writers behind tensor_file.h.
#ifndef IO_FORMATS_H_
#define IO_FORMATS_H_

#include "io/file.h"
#include "io/tensor_file.h"

namespace tandem::io {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

StoredTensor ReadNpy(const FileBytes& file);
TensorFile ReadNpz(const FileBytes& mapped);
void WriteNpz(const std::string& path, const Attrs& tensors);

TensorFile ReadSafetensors(const FileBytes& file);
void WriteSafetensors(const std::string& path, const Attrs& tensors, const Attrs& metadata);

// Makes a tensor as it was stored into a valid one: widens uint16, which was read as bf16, and makes bools 0 or 1.
StoredTensor Normalize(const Tensor& raw, bool is_uint16);

}  // namespace tandem::io

#endif  // IO_FORMATS_H_
