// Files of named tensors: .npz, .safetensors and, for one tensor, .npy. Reading them runs no code.
#ifndef IO_TENSOR_FILE_H_
#define IO_TENSOR_FILE_H_

#include <map>
#include <string>

#include "tandem/attr.h"

namespace tandem::io {

struct StoredTensor {
  Tensor tensor = {};
  // Tandem has no uint16, so such an array is widened to i32. It may also be bfloat16, as PaddlePaddle stores that.
  bool was_uint16 = false;
  // If Tandem lacks the element type, this says so, and the tensor is empty. That matters only to whoever uses it.
  std::string refusal = {};
};

struct TensorFile {
  std::map<std::string, StoredTensor> tensors;
  // Strings. Only .safetensors holds them.
  Attrs metadata;
};

// Tells the format by the content. The tensor of a .npy file has the name "".
TensorFile ReadTensorFile(const std::string& path);

// Throws unless WriteTensorFile could write there.
void RequireTensorFileWritable(const std::string& path);
// By the extension: .npz, where bf16 becomes uint16, or .safetensors.
void WriteTensorFile(const std::string& path, const Attrs& tensors, const Attrs& metadata = {});

// Whether these are the bytes of a file that PyTorch or PaddlePaddle has pickled.
bool IsPickle(std::string_view bytes);

// An element, with no rounding even of 64-bit integers.
inline long double ExactAt(const Tensor& tensor, int64_t index) {
  return VisitDType(tensor.dtype(), [&](auto zero) {
    return static_cast<long double>(static_cast<decltype(zero)*>(tensor.raw())[index]);
  });
}

// The tensor with another element type. Floats are rounded to other floats; any other value must stay as it is.
Tensor ConvertStored(const StoredTensor& stored, DType dtype);

}  // namespace tandem::io

#endif  // IO_TENSOR_FILE_H_
