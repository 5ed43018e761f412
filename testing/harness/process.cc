#include "testing/harness/process.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>

#include "absl/cleanup/cleanup.h"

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

void WatchedWorker::Assign(const LaunchFiles& files) {
  busy_ = true;
  phase_.clear();
  last_lines_.clear();
  Send(files);
}

void WatchedWorker::NoteOutput(const std::string& line) {
  constexpr size_t kLinesKept = 30;
  last_lines_.push_back(line);
  if (last_lines_.size() > kLinesKept) last_lines_.pop_front();
}

std::string WatchedWorker::LastOutput() const {
  constexpr size_t kLongestLine = 200;
  std::string text;
  for (const std::string& line : last_lines_) text += "\n    " + line.substr(0, kLongestLine);
  return text;
}

WorkerProcess::WorkerProcess(std::vector<std::string> command, const LaunchOptions& options, int rank)
    : rank_(rank), interactive_(!options.wrapper.empty() && rank == options.wrapper_rank) {
  if (interactive_) command.insert(command.begin(), options.wrapper.begin(), options.wrapper.end());
  const int board = PhaseBoard::NewDescriptor();
  const absl::Cleanup closer = [board] { close(board); };
  board_.emplace(board);
  int output[2];
  int link[2];
  if (pipe2(output, O_CLOEXEC) != 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, link) != 0) FailToStart(rank);
  output_.descriptor = output[0];
  socket_.descriptor = link[0];
  for (const int descriptor : {output[0], link[0]}) fcntl(descriptor, F_SETFL, O_NONBLOCK);

  std::vector<std::string> environment = {Str(kWorkerRankVariable, "=", rank), Str(kWorkerSocketVariable, "=", link[1]),
                                          Str(kWorkerBoardVariable, "=", board)};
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
    for (const int descriptor : {link[1], board}) fcntl(descriptor, F_SETFD, 0);
    if (!interactive_) {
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
  close(link[1]);
  if (pid_ < 0) FailToStart(rank);
}

WorkerProcess::~WorkerProcess() {
  Kill();
  for (const int descriptor : {log_, output_.descriptor, socket_.descriptor}) {
    if (descriptor >= 0) close(descriptor);
  }
}

std::vector<int> WorkerProcess::descriptors() const {
  std::vector<int> open = {output_.descriptor, socket_.descriptor};
  std::erase(open, -1);
  return exit_status_ ? std::vector<int>() : open;
}

// A worker that has gone is noticed by Update.
void WorkerProcess::Send(const LaunchFiles& files) {
  if (log_ >= 0) close(log_);
  log_ = open(files.log(rank_).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (log_ < 0) FailToStart(rank_);
  send(socket_.descriptor, files.folder.c_str(), files.folder.size() + 1, MSG_NOSIGNAL);
}

void WorkerProcess::Dismiss() { shutdown(socket_.descriptor, SHUT_WR); }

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
  if (pipe.descriptor < 0) return;
  const ssize_t count = read(pipe.descriptor, chunk, sizeof chunk);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
  for (ssize_t i = 0; i < count; ++i) {
    if (chunk[i] != '\n') pipe.partial_line += chunk[i];
    if (chunk[i] == '\n' || pipe.partial_line.size() >= sizeof chunk) on_line(std::exchange(pipe.partial_line, ""));
  }
  if (count > 0) return;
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
    // In this order, so that all of a job's output is in by the time that it counts as done.
    Drain(socket_, [&](const std::string&) {
      busy_ = false;
      moved_on = true;
    });
    Drain(output_, [&](const std::string& line) {
      std::ignore = write(log_, (line + "\n").data(), line.size() + 1);
      NoteOutput(line);
      on_output(line);
    });
  }
  // Last, so that a job that is done has its last phase.
  const std::optional<std::string> phase = board_->TakeNews();
  if (phase) phase_ = *phase;
  return moved_on || phase;
}

double Now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

void WaitForNews(const std::vector<int>& descriptors, bool must_poll, double last_news) {
  constexpr double kLongestMilliseconds = 50;
  std::vector<pollfd> polled;
  polled.reserve(descriptors.size());
  for (const int descriptor : descriptors) polled.push_back({descriptor, POLLIN, 0});
  const double tenth_of_silence = (Now() - last_news) * 100;
  const double milliseconds =
      must_poll ? std::clamp(tenth_of_silence, 1.0, kLongestMilliseconds) : kLongestMilliseconds;
  poll(polled.data(), polled.size(), static_cast<int>(milliseconds));
}

}  // namespace tandem::harness
