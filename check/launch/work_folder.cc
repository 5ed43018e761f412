#include "check/launch/work_folder.h"

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>

namespace tandem::harness {

WorkFolder::WorkFolder(const std::string& parent)
    : path_(std::filesystem::absolute(std::filesystem::path(parent) / "tandem-XXXXXX").lexically_normal()) {
  if (mkdtemp(path_.data()) != nullptr) return;
  Fail(Code::kFailedPrecondition, "cannot make a work folder in ", parent, ": ", std::strerror(errno),
       "; name another with TMPDIR, or in the library with `temporary_folder`");
}

WorkFolder::~WorkFolder() {
  std::error_code ignored;
  if (!keep_) std::filesystem::remove_all(path_, ignored);
}

}  // namespace tandem::harness
