#include "testing/harness/work_folder.h"

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "testing/harness/job.h"

namespace tandem::harness {

WorkFolder::WorkFolder(const std::string& parent) {
  const char* place = parent.empty() ? std::getenv("TEST_UNDECLARED_OUTPUTS_DIR") : parent.c_str();
  if (place == nullptr) place = std::getenv("TMPDIR");
  if (place == nullptr || *place == '\0') place = "/tmp";
  path_ = std::filesystem::absolute(place) / "tandem-XXXXXX";
  if (mkdtemp(path_.data()) == nullptr) {
    Fail(Code::kFailedPrecondition, "cannot make a work folder in ", place, ": ", std::strerror(errno),
         parent.empty() ? "; set TMPDIR" : "");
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
