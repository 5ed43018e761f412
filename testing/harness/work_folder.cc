#include "testing/harness/work_folder.h"

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "testing/harness/job.h"

namespace tandem::harness {

WorkFolder::WorkFolder() {
  const char* parent = std::getenv("TEST_UNDECLARED_OUTPUTS_DIR");
  if (parent == nullptr) parent = std::getenv("TMPDIR");
  if (parent == nullptr || *parent == '\0') parent = "/tmp";
  path_ = std::filesystem::absolute(parent) / "tandem-XXXXXX";
  if (mkdtemp(path_.data()) == nullptr) {
    Fail(Code::kFailedPrecondition, "cannot make a work folder in ", parent, ": ", std::strerror(errno),
         "; set TMPDIR");
  }
}

WorkFolder::~WorkFolder() {
  if (EnvironmentFlag("DEBUG")) {
    std::fprintf(stderr, "DEBUG is set, so the work folder is kept: %s\n", path_.c_str());
  } else if (!keep_) {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
}

}  // namespace tandem::harness
