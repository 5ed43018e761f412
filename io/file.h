// Reading files, and writing them whole or not at all.
#ifndef IO_FILE_H_
#define IO_FILE_H_

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tandem/tensor.h"

namespace tandem::io {

// There is no room for a file, on the disk or under a limit.
class DiskFull : public Error {
 public:
  explicit DiskFull(const std::string& message) : Error(Code::kResourceExhausted, message) {}
};

// A file's bytes: mapped if it is a regular file, and read if it is a pipe. Copies share them.
class FileBytes {
 public:
  explicit FileBytes(const std::string& path);

  std::string_view bytes() const { return bytes_; }
  // The tensor at `offset`, which keeps the bytes alive. Throws if it does not lie inside them.
  Tensor TensorAt(size_t offset, const Type& type) const;
  // Gives back the memory of the mapped bytes that have been read. They are read from the file again if need be.
  void Evict() const;

 private:
  internal::Reference owner_;
  std::string_view bytes_;
};

// Whether two paths lead to the same file, which need not exist yet.
bool IsSameFile(const std::string& a, const std::string& b);

// Throws unless a file could be written there. For checking before long work.
void RequireWritable(const std::string& path);

// Calls `write` with the path of a new file beside `path`, and then puts that in its place. Through a symbolic link it
// replaces the target. A device or pipe is written directly.
void ReplaceFile(const std::string& path, const std::function<void(const std::string& temporary)>& write);

void WriteFile(const std::string& path, const std::vector<std::string_view>& parts);

// For scratch files, which need not outlast a crash.
void AppendToFile(const std::string& path, const std::vector<std::string_view>& parts);

// Writes all of `bytes`, or throws an error that names `path`.
void WriteFully(int descriptor, std::string_view bytes, const std::string& path);

inline std::string_view BytesOf(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.raw()), static_cast<size_t>(tensor.bytes())};
}

}  // namespace tandem::io

#endif  // IO_FILE_H_
