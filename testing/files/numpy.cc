// NumPy's .npy, versions 1 to 3, and .npz, which is a zip archive of those.
#include <zip.h>

#include <algorithm>
#include <deque>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/base/context.h"
#include "testing/files/formats.h"

namespace tandem::files {
namespace {

// In the order of DType.
constexpr std::string_view kTypeCodes[] = {"b1", "i1", "u1", "i2", "i4", "u4", "i8", "u8", "f2", "u2", "f4", "f8"};

// The header is a Python dictionary. Gives what follows a key's colon.
std::string_view Field(std::string_view header, const std::string& key) {
  const size_t colon = header.find(':', std::min(header.find("'" + key + "'"), header.find('"' + key + '"')));
  Require(colon != std::string_view::npos, "the .npy header has no '", key, "'");
  return absl::StripLeadingAsciiWhitespace(header.substr(colon + 1));
}

Shape ParseShape(std::string_view field) {
  const size_t end = field.find(')');
  Require(field.starts_with('(') && end != std::string_view::npos, "the .npy header's shape is malformed");
  Shape shape;
  for (std::string_view dim : absl::StrSplit(field.substr(1, end - 1), ',', absl::SkipWhitespace())) {
    if (dim.ends_with('L')) dim.remove_suffix(1);
    Require(absl::SimpleAtoi(dim, &shape.emplace_back()) && shape.back() >= 0, "the .npy header's shape is malformed");
  }
  return shape;
}

void CopyFromFortranOrder(const char* source, const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  const Shape strides = DenseStrides(shape);
  const int64_t size = SizeOf(tensor.dtype());
  for (int64_t i = 0, count = tensor.elements(); i < count; ++i) {
    int64_t position = 0;
    int64_t rest = i;
    for (size_t axis = 0; axis < shape.size(); rest /= shape[axis++]) position += rest % shape[axis] * strides[axis];
    std::memcpy(static_cast<char*>(tensor.raw()) + position * size, source + i * size, size);
  }
}

std::string NpyHeader(const Type& type) {
  std::string header = Str("{'descr': '", SizeOf(type.dtype) == 1 ? '|' : '<', kTypeCodes[static_cast<int>(type.dtype)],
                           "', 'fortran_order': False, 'shape': (");
  for (const int64_t dim : type.shape) header += Str(dim, ",");
  header += "), }";
  constexpr size_t kPrefixBytes = 10;
  header.append(63 - (kPrefixBytes + header.size()) % 64, ' ').append("\n");
  return Str(kNpyMagic, '\1', '\0', static_cast<char>(header.size() & 0xff), static_cast<char>(header.size() >> 8),
             header);
}

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

// Grows with what is really there, so that a false size allocates nothing.
std::string ReadMember(zip_t* archive, int64_t index) {
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> member(zip_fopen_index(archive, index, 0), zip_fclose);
  Require(member != nullptr, zip_strerror(archive));
  std::string bytes;
  char chunk[65536];
  for (int64_t count = 0; (count = zip_fread(member.get(), chunk, sizeof chunk)) != 0;) {
    Require(count > 0, "the archive is damaged: ", zip_file_strerror(member.get()));
    bytes.append(chunk, count);
    Require(bytes.size() < kNpyMagic.size() || bytes.starts_with(kNpyMagic),
            "it is not a .npy array; pickles, as in PyTorch's .pt files, are never loaded");
  }
  return bytes;
}

}  // namespace

StoredTensor ReadNpy(std::string_view bytes) {
  Require(bytes.size() >= 12 && bytes.starts_with(kNpyMagic), "it is not a .npy array, or is cut off");
  const int version = bytes[6];
  Require(version >= 1 && version <= 3, ".npy version ", version, " is not supported");
  const size_t start = version == 1 ? 10 : 12;
  uint32_t length = 0;
  std::memcpy(&length, bytes.data() + 8, start - 8);
  Require(length <= bytes.size() - start, "the .npy header is cut off");
  const std::string_view header = bytes.substr(start, length);
  const std::string_view data = bytes.substr(start + length);

  const std::string_view descr = Field(header, "descr").substr(0, 5);
  const auto* code =
      std::find(std::begin(kTypeCodes), std::end(kTypeCodes), descr.size() < 5 ? "" : descr.substr(2, 2));
  Require(code != std::end(kTypeCodes) && descr[0] == descr[4], "the element type ", descr,
          " is not supported; save plain numbers, not objects, strings or records");
  const Type type{static_cast<DType>(code - kTypeCodes), ParseShape(Field(header, "shape"))};
  type.Validate();
  Require(static_cast<size_t>(type.bytes()) <= data.size(), "the file is cut off: ", type, " needs ", type.bytes(),
          " bytes, but ", data.size(), " are left");

  const Tensor tensor(type);
  auto* elements = static_cast<char*>(tensor.raw());
  if (Field(header, "fortran_order").starts_with("True")) {
    CopyFromFortranOrder(data.data(), tensor);
  } else {
    data.copy(elements, type.bytes());
  }
  if (descr[1] == '>') {
    const int64_t size = SizeOf(type.dtype);
    for (int64_t at = 0, end = type.bytes(); at < end; at += size) std::reverse(elements + at, elements + at + size);
  }
  return Normalize(tensor, *code == "u2");
}

TensorFile ReadNpz(std::string_view bytes) {
  zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr);
  const Archive archive(zip_open_from_source(source, ZIP_RDONLY, nullptr), zip_discard);
  if (archive == nullptr) zip_source_free(source);
  Require(archive != nullptr, "the archive is cut off or damaged");
  TensorFile file;
  for (int64_t i = 0, count = zip_get_num_entries(archive.get(), 0); i < count; ++i) {
    const char* member = zip_get_name(archive.get(), i, 0);
    Require(member != nullptr, zip_strerror(archive.get()));
    std::string name = member;
    if (name.ends_with('/') || name.starts_with("__MACOSX/")) continue;
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
    Require(!file.tensors.contains(name), "it holds '", name, "' twice");
    file.tensors[name] =
        core::InContext([&] { return Str("'", name, "'"); }, [&] { return ReadNpy(ReadMember(archive.get(), i)); });
  }
  return file;
}

void WriteNpz(const std::string& path, const Attrs& tensors) {
  // libzip writes no file for an archive without members, so that is spelt out: an end record of zeros.
  if (tensors.empty()) return WriteFile(path, {"PK\5\6", std::string(18, '\0')});
  ReplaceFile(path, [&](const std::string& temporary) {
    Archive archive(zip_open(temporary.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr), zip_discard);
    Require(archive != nullptr, "cannot write ", path);
    std::deque<std::string> headers;
    for (const auto& [name, attr] : tensors) {
      const Tensor tensor = attr.AsTensor();
      std::string& header = headers.emplace_back(NpyHeader(tensor.type()));
      const zip_buffer_fragment_t parts[] = {{reinterpret_cast<uint8_t*>(header.data()), header.size()},
                                             {static_cast<uint8_t*>(tensor.raw()), BytesOf(tensor).size()}};
      const int64_t index = zip_file_add(archive.get(), (name + ".npy").c_str(),
                                         zip_source_buffer_fragment(archive.get(), parts, 2, 0), ZIP_FL_ENC_GUESS);
      Require(index >= 0, "cannot write '", name, "' to ", path, ": ", zip_strerror(archive.get()));
      zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0);
      // 1 January 1980, so that equal tensors give equal files.
      zip_file_set_dostime(archive.get(), index, 0, 0x21, 0);
    }
    if (zip_close(archive.get()) != 0) {
      Fail(Code::kResourceExhausted, "cannot write ", path, ": ", zip_strerror(archive.get()));
    }
    std::ignore = archive.release();
  });
}

}  // namespace tandem::files
