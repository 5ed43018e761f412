#include <dlfcn.h>
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <string>
#include <vector>

namespace {

using ::testing::IsEmpty;
using ::testing::IsSupersetOf;

struct End {
  int status = 0;
  std::vector<std::string> counted;
};

// Runs a child that loads a plugin and then calls `leave`.
End ChildThat(void (*leave)(), bool kill_it = false) {
  const std::string folder = ::testing::TempDir() + ::testing::UnitTest::GetInstance()->current_test_info()->name();
  std::filesystem::create_directories(folder);
  int ready[2];
  EXPECT_EQ(pipe(ready), 0);
  const pid_t child = fork();
  if (child == 0) {
    setenv("GCOV_PREFIX", folder.c_str(), 1);
    if (dlopen("tools/coverage/counted_plugin.so", RTLD_NOW | RTLD_LOCAL) == nullptr) _Exit(9);
    close(ready[1]);
    leave();
  }
  close(ready[1]);
  char nothing = 0;
  EXPECT_EQ(read(ready[0], &nothing, 1), 0);
  close(ready[0]);
  if (kill_it) kill(child, SIGKILL);
  End end;
  waitpid(child, &end.status, 0);
  for (const auto& file : std::filesystem::recursive_directory_iterator(folder)) {
    if (file.is_regular_file()) end.counted.push_back(file.path().filename());
  }
  return end;
}

template <class Way>
auto IsCountedAndEnds(const Way& way) {
  return ::testing::FieldsAre(::testing::Truly(way),
                              IsSupersetOf({"last_counts_test.pic.gcda", "counted_plugin.pic.gcda"}));
}

TEST(LastCounts, AreWrittenOnAnImmediateExit) {
  EXPECT_THAT(ChildThat([] { _exit(7); }), IsCountedAndEnds(::testing::ExitedWithCode(7)));
}

TEST(LastCounts, AreWrittenOnAbort) {
  EXPECT_THAT(ChildThat(abort), IsCountedAndEnds(::testing::KilledBySignal(SIGABRT)));
}

TEST(LastCounts, AreWrittenByAProcessThatKillsItself) {
  EXPECT_THAT(ChildThat([] { raise(SIGKILL); }), IsCountedAndEnds(::testing::KilledBySignal(SIGKILL)));
}

TEST(LastCounts, AreWrittenByAChildThatIsKilled) {
  EXPECT_THAT(ChildThat([] { pause(); }, /*kill_it=*/true), IsCountedAndEnds(::testing::KilledBySignal(SIGKILL)));
}

TEST(LastCounts, AreOtherwiseLost) {
  EXPECT_THAT(ChildThat([] { _Exit(0); }).counted, IsEmpty());
}

}  // namespace
