#include "io/tensor_file.h"

#include <cmath>
#include <filesystem>
#include <limits>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "core/base/context.h"
#include "io/formats.h"

namespace tandem::io {
namespace {

template <class T>
T Narrow(long double value, bool from_float, int64_t index) {
  if constexpr (std::is_integral_v<T>) {
    Require(
        value >= std::numeric_limits<T>::min() && value <= std::numeric_limits<T>::max() && value == std::floor(value),
        "element ", index, " is ", static_cast<double>(value), ", which ", DTypeOf<T>(), " cannot hold");
    return static_cast<T>(value);
  } else {
    const auto rounded = static_cast<T>(static_cast<std::conditional_t<std::is_class_v<T>, float, T>>(value));
    Require(from_float ? std::isinf(static_cast<double>(rounded)) == std::isinf(value) : rounded == value, "element ",
            index, " is ", static_cast<double>(value), ", which ", DTypeOf<T>(), " cannot hold");
    return rounded;
  }
}

[[noreturn]] void RefusePickle(const std::string& path) {
  const char* script =
      path.ends_with(".pdparams")
          ? "import sys, paddle, safetensors.paddle as s; s.save_file(paddle.load(sys.argv[1]), sys.argv[2])"
          : "import sys, torch, safetensors.torch as s; s.save_file({k: v.contiguous().clone() for k, v "
            "in torch.load(sys.argv[1], \"cpu\", weights_only=True).items()}, sys.argv[2])";
  const auto quoted = [](const std::string& word) {
    return Str("'", absl::StrReplaceAll(word, {{"'", "'\\''"}}), "'");
  };
  std::filesystem::path converted = path;
  converted.replace_extension(".safetensors");
  if (converted == path) converted.replace_extension(".converted.safetensors");
  Fail(Code::kInvalidArgument, path,
       " is a pickle, which could run code and is never loaded. Convert it with\n  python -c '", script, "' ",
       quoted(path), " ", quoted(converted));
}

}  // namespace

// torch.save writes a zip archive whose first member is the pickle. Older versions, and paddle.save, write it bare.
bool IsPickle(std::string_view bytes) {
  constexpr size_t kLongestZipHeader = 512;
  if (bytes.starts_with("PK\3\4")) return absl::StrContains(bytes.substr(0, kLongestZipHeader), "/data.pkl");
  return bytes.size() > 8 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5 && bytes[8] != '{';
}

StoredTensor Normalize(const Tensor& raw, bool is_uint16) {
  if (!is_uint16 && raw.dtype() != DType::kBool) return {raw};
  const Tensor valid(Type{is_uint16 ? DType::kI32 : DType::kBool, raw.shape()});
  for (int64_t i = 0, count = raw.elements(); i < count; ++i) {
    if (is_uint16) {
      valid.data<int32_t>()[i] = raw.data<BFloat16>()[i].bits;
    } else {
      valid.data<bool>()[i] = BytesOf(raw)[i] != 0;
    }
  }
  return {valid, is_uint16};
}

Tensor ConvertStored(const StoredTensor& stored, DType dtype) {
  Require(stored.refusal.empty(), stored.refusal);
  const Tensor& source = stored.tensor;
  if (source.dtype() == dtype) return source;
  const Tensor converted(Type{dtype, source.shape()});
  const int64_t count = source.elements();
  if (stored.was_uint16 && dtype == DType::kBF16) {
    for (int64_t i = 0; i < count; ++i) converted.data<BFloat16>()[i].bits = source.data<int32_t>()[i];
    return converted;
  }
  VisitDType(dtype, [&](auto zero) {
    auto* out = converted.data<decltype(zero)>();
    for (int64_t i = 0; i < count; ++i) out[i] = Narrow<decltype(zero)>(ExactAt(source, i), IsFloat(source.dtype()), i);
  });
  return converted;
}

TensorFile ReadTensorFile(const std::string& path) {
  const FileBytes file(path);
  const std::string_view bytes = file.bytes();
  if (IsPickle(bytes)) RefusePickle(path);
  return core::InContext(
      [&] { return path; },
      [&]() -> TensorFile {
        if (bytes.starts_with(kNpyMagic)) return {{{"", ReadNpy(file)}}, {}};
        if (bytes.size() > 8 && bytes[8] == '{' && bytes[7] == '\0' && !bytes.starts_with("PK\3\4")) {
          return ReadSafetensors(file);
        }
        Require(bytes.starts_with("PK"), "it is not a .npz, .npy or .safetensors file");
        return ReadNpz(file);
      });
}

void RequireTensorFileWritable(const std::string& path) {
  Require(path.ends_with(".npz") || path.ends_with(".safetensors"), "cannot write tensors to ", path,
          ": the name must end in .npz or .safetensors");
  RequireWritable(path);
}

void WriteTensorFile(const std::string& path, const Attrs& tensors, const Attrs& metadata) {
  RequireTensorFileWritable(path);
  path.ends_with(".npz") ? WriteNpz(path, tensors) : WriteSafetensors(path, tensors, metadata);
}

}  // namespace tandem::io
