// Runs the command line as a user would, in a fresh folder.
#ifndef TESTING_CLI_SHELL_H_
#define TESTING_CLI_SHELL_H_

#include <gmock/gmock.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>
#include <string>

#include "io/file.h"
#include "io/json.h"

namespace tandem::cli {

struct Outcome {
  int status;
  std::string output;
};

inline void PrintTo(const Outcome& outcome, std::ostream* out) {
  *out << "exit " << outcome.status << ": " << outcome.output;
}

template <class... Parts>
auto Exits(int status, const Parts&... parts) {
  return ::testing::FieldsAre(status, ::testing::AllOf(::testing::_, ::testing::HasSubstr(parts)...));
}

class ShellTest : public ::testing::Test {
 protected:
  ShellTest() { std::filesystem::create_directories(Path("tmp")); }

  // `tandem` is on the PATH, $ROOT is the runfiles, $PLANTED and $FAULTS load faulty passes, and work folders go into
  // tmp/.
  Outcome Shell(const std::string& script) const {
    Write("script", Str("unset TEST_UNDECLARED_OUTPUTS_DIR SEED DEBUG GLOG_v\n"
                        "ROOT=$PWD; PATH=$ROOT:$PATH; PLANTED=--plugin=$ROOT/testing/harness/tests/planted.so\n"
                        "FAULTS=--plugin=$ROOT/testing/faults/planted_faults.so\n"
                        "cd '",
                        folder_, "'; export TMPDIR=$PWD/tmp\n", script));
    const int status = std::system(Str("bash '", Path("script"), "' >'", Path("output"), "' 2>&1").c_str());
    return {WEXITSTATUS(status), Read("output")};
  }

  std::string Path(const std::string& name) const { return folder_ + "/" + name; }
  void Write(const std::string& name, const std::string& text) const { std::ofstream(Path(name)) << text; }
  std::string Read(const std::string& name) const { return std::string(io::FileBytes(Path(name)).bytes()); }
  Attr Json(const std::string& name) const { return io::FromJson(Read(name)); }
  bool WorkFoldersAreGone() const { return std::filesystem::is_empty(Path("tmp")); }

  // The live workers of the commands that this test ran.
  int WorkerCount() const {
    int count = 0;
    for (const auto& process : std::filesystem::directory_iterator("/proc")) {
      std::ifstream environment(process.path() / "environ");
      bool is_worker = false;
      bool is_ours = false;
      for (std::string variable; std::getline(environment, variable, '\0');) {
        is_worker |= variable.starts_with("TANDEM_WORKER=");
        is_ours |= variable == "TMPDIR=" + Path("tmp");
      }
      count += is_worker && is_ours ? 1 : 0;
    }
    return count;
  }

 private:
  std::string folder_ = ::testing::TempDir() + ::testing::UnitTest::GetInstance()->current_test_info()->name();
};

}  // namespace tandem::cli

#endif  // TESTING_CLI_SHELL_H_
