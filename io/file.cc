#include "io/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "absl/cleanup/cleanup.h"

namespace tandem::io {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void FailWithErrno(const char* action, const std::string& path) {
  const int number = errno;
  const std::string message = Str("cannot ", action, " ", path, ": ", std::strerror(number));
  if (number == ENOSPC || number == EFBIG || number == EDQUOT) throw DiskFull(message);
  Fail(number == ENOENT ? Code::kNotFound : Code::kInvalidArgument, message);
}

struct Content final : internal::Counted {
  ~Content() override {
    if (mapping != MAP_FAILED) munmap(mapping, size);
  }
  void* mapping = MAP_FAILED;
  size_t size = 0;
  std::string copy;
};

bool IsSpecial(const std::string& path) {
  std::error_code ignored;
  return fs::is_other(fs::status(path, ignored));
}

fs::path Target(const std::string& path) {
  std::error_code error;
  const fs::path target = fs::weakly_canonical(fs::absolute(path), error);
  return error ? fs::absolute(path) : target;
}

}  // namespace

FileBytes::FileBytes(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) FailWithErrno("read", path);
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  auto* content = new Content;
  owner_ = internal::Reference::Adopt(content);
  struct stat status{};
  if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0) {
    content->size = status.st_size;
    content->mapping = mmap(nullptr, content->size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  }
  if (content->mapping != MAP_FAILED) {
    bytes_ = {static_cast<const char*>(content->mapping), content->size};
  } else {
    Require(!S_ISCHR(status.st_mode), "cannot read ", path, ": it is a device");
    char chunk[65536];
    for (ssize_t count = 0; (count = read(descriptor, chunk, sizeof chunk)) != 0;) {
      if (count < 0 && errno != EINTR) FailWithErrno("read", path);
      if (count > 0) content->copy.append(chunk, count);
    }
    bytes_ = content->copy;
  }
  Require(!bytes_.starts_with("version https://git-lfs"), path, " is a Git LFS pointer; run `git lfs pull`");
}

Tensor FileBytes::TensorAt(size_t offset, const Type& type) const {
  type.Validate();
  Require(IsKnown(type.shape) && offset <= bytes_.size() && static_cast<size_t>(type.bytes()) <= bytes_.size() - offset,
          "the file is cut off in a tensor of type ", type);
  DLTensor view = Tensor(Type{type.dtype, {0}}).ToDLPack();
  view.data = const_cast<char*>(bytes_.data()) + offset;
  view.strides = nullptr;
  view.ndim = type.rank();
  view.shape = const_cast<int64_t*>(type.shape.data());
  const bool aligned = reinterpret_cast<uintptr_t>(view.data) % SizeOf(type.dtype) == 0;
  return Tensor::FromDLPack(view, aligned ? owner_.get() : nullptr);
}

void FileBytes::Evict() const {
  const auto& content = *static_cast<const Content*>(owner_.get());
  if (content.mapping != MAP_FAILED) madvise(content.mapping, content.size, MADV_DONTNEED);
}

bool IsSameFile(const std::string& a, const std::string& b) {
  std::error_code absent;
  return Target(a) == Target(b) || fs::equivalent(a, b, absent);
}

void RequireWritable(const std::string& path) {
  Require(!path.empty(), "the name of a file to write is empty");
  if (IsSpecial(path)) return;
  std::error_code ignored;
  Require(!fs::is_directory(path, ignored), "cannot write ", path, ": it is a folder");
  if (access((Target(path).parent_path() / ".").c_str(), W_OK) != 0) FailWithErrno("write", path);
}

void ReplaceFile(const std::string& path, const std::function<void(const std::string&)>& write) {
  RequireWritable(path);
  if (IsSpecial(path)) return write(path);
  const fs::path target = Target(path);
  const std::string temporary = target.parent_path() / Str(".tandem-", syscall(SYS_gettid), ".partial");
  const absl::Cleanup remover = [&] { unlink(temporary.c_str()); };
  unlink(temporary.c_str());
  write(temporary);
  const int descriptor = open(temporary.c_str(), O_RDONLY | O_CLOEXEC);
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  if (struct stat old{}; stat(target.c_str(), &old) == 0) fchmod(descriptor, old.st_mode & 0777);
  if (descriptor < 0 || fsync(descriptor) != 0 || rename(temporary.c_str(), target.c_str()) != 0) {
    FailWithErrno("write", path);
  }
}

void AppendToFile(const std::string& path, const std::vector<std::string_view>& parts) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  if (descriptor < 0) FailWithErrno("write", path);
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  for (const std::string_view part : parts) WriteFully(descriptor, part, path);
}

void WriteFully(int descriptor, std::string_view bytes, const std::string& path) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) FailWithErrno("write", path);
    if (count > 0) bytes.remove_prefix(count);
  }
}

void WriteFile(const std::string& path, const std::vector<std::string_view>& parts) {
  ReplaceFile(path, [&](const std::string& temporary) {
    const int descriptor = open(temporary.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0) FailWithErrno("write", path);
    const absl::Cleanup closer = [descriptor] { close(descriptor); };
    for (const std::string_view part : parts) WriteFully(descriptor, part, path);
  });
}

}  // namespace tandem::io
