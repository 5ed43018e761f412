// NumPy's .npy, versions 1 to 3, and .npz, which is a zip archive of those.
#include <zip.h>

#include <algorithm>
#include <deque>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/base/context.h"
#include "io/formats.h"
#include "io/utf8.h"

namespace tandem::io {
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

// The elements of `stored` lie in column-major order.
Tensor FromFortranOrder(const Tensor& stored) {
  const Tensor tensor(stored.type());
  const char* source = BytesOf(stored).data();
  const Shape& shape = tensor.shape();
  const Shape strides = DenseStrides(shape);
  const int64_t size = SizeOf(tensor.dtype());
  for (int64_t i = 0, count = tensor.elements(); i < count; ++i) {
    int64_t position = 0;
    int64_t rest = i;
    for (size_t axis = 0; axis < shape.size(); rest /= shape[axis++]) position += rest % shape[axis] * strides[axis];
    std::memcpy(static_cast<char*>(tensor.raw()) + position * size, source + i * size, size);
  }
  return tensor;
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

// The bytes of one array, which are read once, in order.
struct Source {
  // How many there are said to be still.
  uint64_t left;
  // Fills the buffer with the next ones, or throws.
  std::function<void(void* buffer, size_t count)> fill;

  std::string Take(size_t count) {
    Require(count <= left, "the .npy header is cut off");
    left -= count;
    std::string bytes(count, '\0');
    fill(bytes.data(), count);
    return bytes;
  }
};

std::string ReadHeader(Source& source) {
  constexpr uint32_t kLongestHeader = 1 << 20;
  Require(source.left >= kNpyMagic.size() && source.Take(kNpyMagic.size()) == kNpyMagic,
          "it is not a .npy array; pickles, as in PyTorch's .pt files, are never loaded");
  const int version = static_cast<uint8_t>(source.Take(2)[0]);
  Require(version >= 1 && version <= 3, ".npy version ", version, " is not supported");
  uint32_t length = 0;
  source.Take(version == 1 ? 2 : 4).copy(reinterpret_cast<char*>(&length), sizeof length);
  Require(length <= kLongestHeader, "the .npy header is too long");
  return source.Take(length);
}

// Reads no more than the header declares.
StoredTensor ReadArray(Source& source, const FileBytes& file) {
  const std::string header = ReadHeader(source);
  const std::string_view descr = Field(header, "descr").substr(0, 5);
  const std::string_view letters = descr.size() < 5 ? "" : descr.substr(2, 2);
  // NumPy saves the bfloat16 of the package ml_dtypes as two bytes of no type.
  const auto* code = std::find(std::begin(kTypeCodes), std::end(kTypeCodes), letters == "V2" ? "u2" : letters);
  if (code == std::end(kTypeCodes) || descr[0] != descr[4] || !absl::StrContains("<>|=", descr[1])) {
    return {.refusal = Str("the element type ", descr,
                           " is not supported; save plain numbers, not objects, strings or records")};
  }
  const std::string_view order = Field(header, "fortran_order");
  Require(order.starts_with("True") || order.starts_with("False"), "the .npy header's fortran_order is malformed");
  const Type type{static_cast<DType>(code - kTypeCodes), ParseShape(Field(header, "shape"))};
  type.Validate();
  Require(static_cast<uint64_t>(type.bytes()) <= source.left, "the file is cut off: ", type, " needs ", type.bytes(),
          " bytes, but ", source.left, " are left");

  const Tensor tensor(type);
  auto* elements = static_cast<char*>(tensor.raw());
  source.left -= type.bytes();
  // The file's pages go as they are copied, so that a large array is not in memory twice.
  constexpr int64_t kChunk = 8 << 20;
  for (int64_t done = 0; done < type.bytes(); done += kChunk) {
    source.fill(elements + done, std::min(kChunk, type.bytes() - done));
    if (done > 0) file.Evict();
  }
  if (descr[1] == '>') {
    const int64_t size = SizeOf(type.dtype);
    for (int64_t at = 0, end = type.bytes(); at < end; at += size) std::reverse(elements + at, elements + at + size);
  }
  return Normalize(order.starts_with("True") ? FromFortranOrder(tensor) : tensor, letters == "u2");
}

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

StoredTensor ReadMember(zip_t* archive, const zip_stat_t& facts, const FileBytes& file) {
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> member(zip_fopen_index(archive, facts.index, 0), zip_fclose);
  Require(member != nullptr, zip_strerror(archive));
  const auto read = [&](void* buffer, size_t count) {
    const int64_t got = zip_fread(member.get(), buffer, count);
    if (got < 0) Fail(Code::kInvalidArgument, "the archive is damaged: ", zip_file_strerror(member.get()));
    return static_cast<size_t>(got);
  };
  Source source{facts.size, [&](void* buffer, size_t count) {
                  for (size_t done = 0, got = 0; done < count; done += got) {
                    got = read(static_cast<char*>(buffer) + done, count - done);
                    Require(got > 0, "the archive is damaged: the array is cut off");
                  }
                }};
  const StoredTensor stored = ReadArray(source, file);
  if (!stored.refusal.empty()) return stored;
  // Reading at the end also compares the checksum.
  char beyond = 0;
  Require(read(&beyond, 1) == 0, "the archive is damaged: there are more bytes than ", stored.tensor.type(), " has");
  return stored;
}

// Leaves out what archivers add: folders, and the notes of macOS.
std::vector<zip_stat_t> ListMembers(zip_t* archive) {
  std::vector<zip_stat_t> members;
  for (int64_t i = 0, count = zip_get_num_entries(archive, 0); i < count; ++i) {
    zip_stat_t facts{};
    if (zip_stat_index(archive, i, ZIP_FL_ENC_RAW, &facts) != 0) Fail(Code::kInvalidArgument, zip_strerror(archive));
    const std::string_view name = facts.name;
    const bool is_note =
        (name.starts_with("__MACOSX/") && absl::StrContains(name, "/._")) || name.ends_with(".DS_Store");
    if (!name.ends_with('/') && !is_note) members.push_back(facts);
  }
  return members;
}

// Goes by the sizes that the archive states, past which no member is read.
void RequireModestExpansion(const std::vector<zip_stat_t>& members, uint64_t archive_bytes) {
  constexpr uint64_t kAlwaysAllowed = 1 << 30;
  constexpr uint64_t kGreatestRatio = 100;
  const uint64_t most = std::max(kAlwaysAllowed, kGreatestRatio * archive_bytes);
  uint64_t total = 0;
  for (const zip_stat_t& member : members) {
    if (member.size > most - total) {
      Fail(Code::kResourceExhausted, "with '", member.name, "', the archive's ", archive_bytes,
           " bytes expand to more than ", most, "; if that is meant, save it uncompressed or as .safetensors");
    }
    total += member.size;
  }
}

}  // namespace

StoredTensor ReadNpy(const FileBytes& file) {
  std::string_view bytes = file.bytes();
  Source source{bytes.size(), [&](void* buffer, size_t count) {
                  bytes.remove_prefix(bytes.copy(static_cast<char*>(buffer), count));
                }};
  const StoredTensor stored = ReadArray(source, file);
  Require(stored.refusal.empty(), stored.refusal);
  return stored;
}

TensorFile ReadNpz(const FileBytes& mapped) {
  const std::string_view bytes = mapped.bytes();
  zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr);
  const Archive archive(zip_open_from_source(source, ZIP_RDONLY, nullptr), zip_discard);
  if (archive == nullptr) zip_source_free(source);
  Require(archive != nullptr, "the archive is cut off or damaged");
  const std::vector<zip_stat_t> members = ListMembers(archive.get());
  RequireModestExpansion(members, bytes.size());
  TensorFile file;
  for (const zip_stat_t& member : members) {
    const std::string name = FromUtf8(absl::StripSuffix(member.name, ".npy"));
    Require(!file.tensors.contains(name), "it holds '", name, "' twice");
    file.tensors[name] =
        core::InContext([&] { return Str("'", name, "'"); }, [&] { return ReadMember(archive.get(), member, mapped); });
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
      const std::string member = ToUtf8(name) + ".npy";
      Require(member.size() <= UINT16_MAX, "cannot write ", path, ": a name of ", name.size(),
              " bytes is too long for .npz; use .safetensors");
      const int64_t index = zip_file_add(archive.get(), member.c_str(),
                                         zip_source_buffer_fragment(archive.get(), parts, 2, 0), ZIP_FL_ENC_GUESS);
      Require(index >= 0, "cannot write '", name, "' to ", path, ": ", zip_strerror(archive.get()));
      zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0);
      // 1 January 1980, so that equal tensors give equal files.
      zip_file_set_dostime(archive.get(), index, 0, 0x21, 0);
    }
    if (zip_close(archive.get()) != 0) {
      throw DiskFull(Str("cannot write ", path, ": ", zip_strerror(archive.get())));
    }
    std::ignore = archive.release();
  });
}

}  // namespace tandem::io
