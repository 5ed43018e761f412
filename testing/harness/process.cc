#include "testing/harness/process.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace tandem::harness {
namespace {

// A worker that is a test binary must not take itself for the test that Bazel started.
bool IsForTheTestRunner(std::string_view variable) {
  constexpr std::string_view kPrefixes[] = {
      "GTEST_", "XML_OUTPUT_FILE=", "TESTBRIDGE_", "TEST_PREMATURE_EXIT_FILE=", "TEST_SHARD_", "TEST_TOTAL_SHARDS="};
  return std::any_of(std::begin(kPrefixes), std::end(kPrefixes),
                     [&](auto start) { return variable.starts_with(start); });
}

std::vector<char*> Pointers(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& string : strings) pointers.push_back(const_cast<char*>(string.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

[[noreturn]] void FailToStart(int rank) {
  Fail(Code::kResourceExhausted, "cannot start rank ", rank, ": ", std::strerror(errno));
}

}  // namespace

WorkerProcess::WorkerProcess(const std::vector<std::string>& command, const LaunchFiles& files, int rank,
                             bool interactive)
    : interactive_(interactive) {
  int output[2];
  int status[2];
  log_ = open(files.log(rank).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (log_ < 0 || pipe2(output, O_CLOEXEC) != 0 || pipe2(status, O_CLOEXEC) != 0) FailToStart(rank);
  output_.descriptor = output[0];
  status_.descriptor = status[0];
  for (const int descriptor : {output[0], status[0]}) fcntl(descriptor, F_SETFL, O_NONBLOCK);

  std::vector<std::string> environment = {Str(kWorkerFolderVariable, "=", files.folder),
                                          Str(kWorkerRankVariable, "=", rank),
                                          Str(kWorkerStatusVariable, "=", status[1])};
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!IsForTheTestRunner(*variable)) environment.emplace_back(*variable);
  }
  const std::vector<char*> argv = Pointers(command);
  const std::vector<char*> envp = Pointers(environment);
  const std::string complaint = Str("cannot run ", command[0], "\n");
  const pid_t launcher = getpid();

  pid_ = fork();
  if (pid_ == 0) {
    // Only calls that are safe between fork and exec.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != launcher) _exit(1);
    fcntl(status[1], F_SETFD, 0);
    if (!interactive) {
      // Its own group, so that it can be killed with its children, and Ctrl-C reaches only the launcher.
      setpgid(0, 0);
      dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
      dup2(output[1], STDOUT_FILENO);
      dup2(output[1], STDERR_FILENO);
    }
    execvpe(argv[0], argv.data(), envp.data());
    std::ignore = write(output[1], complaint.data(), complaint.size());
    _exit(127);
  }
  close(output[1]);
  close(status[1]);
  if (pid_ < 0) FailToStart(rank);
}

WorkerProcess::~WorkerProcess() {
  Kill();
  for (const int descriptor : {log_, output_.descriptor, status_.descriptor}) {
    if (descriptor >= 0) close(descriptor);
  }
}

std::vector<int> WorkerProcess::descriptors() const {
  std::vector<int> open = {output_.descriptor, status_.descriptor};
  std::erase(open, -1);
  return exit_status_ ? std::vector<int>() : open;
}

void WorkerProcess::Kill() {
  if (exit_status_) return;
  // Before it is reaped, while its id cannot be another's.
  if (!interactive_) kill(-pid_, SIGKILL);
  kill(pid_, SIGKILL);
  int status = 0;
  while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) continue;
  exit_status_ = status;
}

void WorkerProcess::Drain(Pipe& pipe, const LineHandler& on_line) {
  // One pipe's worth, so that a worker that prints without end cannot keep the launcher from its deadline.
  char chunk[65536];
  const ssize_t count = pipe.descriptor < 0 ? -1 : read(pipe.descriptor, chunk, sizeof chunk);
  for (ssize_t i = 0; i < count; ++i) {
    if (chunk[i] != '\n') pipe.partial_line += chunk[i];
    if (chunk[i] == '\n' || pipe.partial_line.size() >= sizeof chunk) on_line(std::exchange(pipe.partial_line, ""));
  }
  if (count != 0) return;
  if (!pipe.partial_line.empty()) on_line(std::exchange(pipe.partial_line, ""));
  close(std::exchange(pipe.descriptor, -1));
}

bool WorkerProcess::Update(const LineHandler& on_output) {
  if (exit_status_) return false;
  siginfo_t info{};
  const bool ended = waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
  if (ended) Kill();
  bool moved_on = ended;
  for (int round = 0; round < (ended ? 2 : 1); ++round) {
    Drain(output_, [&](const std::string& line) {
      constexpr size_t kLinesKept = 30;
      std::ignore = write(log_, (line + "\n").data(), line.size() + 1);
      last_lines_.push_back(line);
      if (last_lines_.size() > kLinesKept) last_lines_.pop_front();
      on_output(line);
    });
    Drain(status_, [&](const std::string& line) {
      phase_ = line;
      moved_on = true;
    });
  }
  return moved_on;
}

std::string WorkerProcess::LastOutput() const {
  constexpr size_t kLongestLine = 200;
  std::string text;
  for (const std::string& line : last_lines_) text += "\n    " + line.substr(0, kLongestLine);
  return text;
}

}  // namespace tandem::harness
