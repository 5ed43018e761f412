#include "plugins/importers/common/files.h"

#include <cerrno>
#include <cstring>

namespace tandem::importers {

namespace fs = std::filesystem;

std::ifstream OpenModelFile(const fs::path& path, const std::string& what) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) Fail(Code::kNotFound, "cannot open ", what, ": ", error.message());
  Require(fs::is_regular_file(status), what, " is not a regular file");
  std::ifstream file(path, std::ios::binary);
  if (!file) Fail(Code::kNotFound, "cannot open ", what, ": ", std::strerror(errno));
  std::string start(40, '\0');
  file.read(start.data(), std::ssize(start));
  Require(!start.starts_with("version ") || start.find("git-lfs") == std::string::npos, what,
          " is a Git LFS pointer, not the data; fetch that with `git lfs pull`");
  file.clear();
  file.seekg(0);
  return file;
}

Tensor ReadWeightFile(const fs::path& path, const Type& type, int64_t offset) {
  const int64_t length = type.bytes();
  const std::string what = "the weight file " + path.string();
  std::error_code ignored;
  if (!fs::exists(path, ignored)) Fail(Code::kNotFound, what, " is missing; copy it along with the model");
  std::ifstream file = OpenModelFile(path, what);
  const auto size = static_cast<int64_t>(fs::file_size(path));
  Require(length <= size && offset <= size - length, what, " is cut off: it has ", size, " bytes, but ", length,
          " are needed from byte ", offset, " on");
  const Tensor tensor(type);
  Require(static_cast<bool>(file.seekg(offset).read(static_cast<char*>(tensor.raw()), length)), "cannot read ", what);
  return tensor;
}

}  // namespace tandem::importers
