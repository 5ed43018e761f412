#include "check/launch/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>

#include "absl/strings/escaping.h"

namespace tandem::harness {
namespace {

constexpr size_t kChunkBytes = 65536;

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

Descriptor::Descriptor(int number) : number_(number) {
  if (number < 0 || number > STDERR_FILENO) return;
  number_ = fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  close(number);
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

void WatchedWorker::Assign(const JobFiles& files) {
  busy_ = true;
  phase_ = {};
  last_lines_.clear();
  Send(files);
}

void WatchedWorker::NoteOutput(const std::string& line) {
  constexpr size_t kLinesKept = 30;
  if (WarningIn(line)) return;
  last_lines_.push_back(line);
  if (last_lines_.size() > kLinesKept) last_lines_.pop_front();
}

std::string WatchedWorker::LastOutput() const {
  constexpr size_t kLongestLine = 200;
  std::string text;
  for (const std::string& line : last_lines_) text += "\n    " + line.substr(0, kLongestLine);
  return text;
}

WorkerProcess::ChildEnds WorkerProcess::OpenChannels() {
  int output[2] = {-1, -1};
  int link[2] = {-1, -1};
  const bool are_open = pipe2(output, O_CLOEXEC) == 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, link) == 0;
  output_.descriptor = Descriptor(output[0]);
  socket_.descriptor = Descriptor(link[0]);
  ChildEnds ends{Descriptor(output[1]), Descriptor(link[1]), {}};
  if (!are_open) FailToStart(rank_);
  ends.board = Descriptor(PhaseBoard::Create());
  if (std::min<int>({output_.descriptor, socket_.descriptor, ends.output, ends.socket, ends.board}) < 0)
    FailToStart(rank_);
  board_ = std::make_unique<PhaseBoard>(ends.board);
  for (const Pipe* pipe : {&output_, &socket_}) fcntl(pipe->descriptor, F_SETFL, O_NONBLOCK);
  return ends;
}

bool WorkerProcess::Fork(const ChildEnds& ends) {
  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ < 0) FailToStart(rank_);
  if (pid_ > 0) return false;
  // The parent may have other threads, so only the calls that are safe in a signal handler may follow.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  for (const int descriptor : {ends.socket.number(), ends.board.number()}) fcntl(descriptor, F_SETFD, 0);
  if (interactive_) return true;
  // In a group of its own, the worker can be killed with its children, and Ctrl-C reaches only the launcher.
  setpgid(0, 0);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(ends.output, STDOUT_FILENO);
  dup2(ends.output, STDERR_FILENO);
  return true;
}

WorkerProcess::WorkerProcess(const WorkerProgram& program, const LaunchOptions& options, int rank)
    : rank_(rank), interactive_(!options.wrapper.empty() && rank == options.wrapper_rank) {
  std::vector<std::string> command = program.arguments;
  if (interactive_) command.insert(command.begin(), options.wrapper.begin(), options.wrapper.end());
  const ChildEnds ends = OpenChannels();
  std::vector<std::string> environment = program.environment;
  environment.push_back(Str(kWorkerVariable, "=", rank, " ", ends.socket.number(), " ", ends.board.number()));
  const std::vector<char*> argv = Pointers(command);
  const std::vector<char*> envp = Pointers(environment);
  const std::string complaint = Str("cannot run ", command[0], "\n");
  if (!Fork(ends)) return;
  execvpe(argv[0], argv.data(), envp.data());
  std::ignore = write(ends.output, complaint.data(), complaint.size());
  _exit(127);
}

WorkerProcess::WorkerProcess(int rank, LineHandler on_message, std::unique_ptr<WorkerLink>& link)
    : rank_(rank), on_message_(std::move(on_message)) {
  busy_ = true;
  const ChildEnds ends = OpenChannels();
  std::fflush(nullptr);
  if (Fork(ends)) link = std::make_unique<WorkerLink>(rank, dup(ends.socket), dup(ends.board));
}

WorkerProcess::~WorkerProcess() { Kill(); }

std::vector<int> WorkerProcess::descriptors() const {
  std::vector<int> open = {output_.descriptor.number(), socket_.descriptor.number()};
  std::erase(open, -1);
  return exit_status_ ? std::vector<int>() : open;
}

// If the worker has gone, sending fails, and Update then notices its end.
void WorkerProcess::Send(const JobFiles& files) {
  log_ = Descriptor(open(files.log(rank_).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (log_ < 0) FailToStart(rank_);
  send(socket_.descriptor, files.folder.c_str(), files.folder.size() + 1, MSG_NOSIGNAL);
}

void WorkerProcess::Dismiss() { shutdown(socket_.descriptor, SHUT_WR); }

void WorkerProcess::Kill() {
  if (exit_status_) return;
  // The worker has not been reaped yet, so its id cannot be another process's.
  if (!interactive_) kill(-pid_, SIGKILL);
  kill(pid_, SIGKILL);
  int status = 0;
  while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) continue;
  exit_status_ = status;
}

bool WorkerProcess::Read(Pipe& pipe, size_t longest, const LineHandler& on_line) {
  // It reads one pipe's worth, so that a worker that prints without end cannot keep the watcher from its deadline.
  char chunk[kChunkBytes];
  if (pipe.descriptor < 0) return false;
  const ssize_t count = read(pipe.descriptor, chunk, sizeof chunk);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return false;
  for (ssize_t i = 0; i < count; ++i) {
    if (chunk[i] != '\n') pipe.partial_line += chunk[i];
    if (chunk[i] == '\n' || pipe.partial_line.size() >= longest) on_line(std::exchange(pipe.partial_line, ""));
  }
  if (count <= 0) pipe.descriptor = {};
  return count > 0;
}

bool WorkerProcess::Update(const LineHandler& on_output) {
  if (exit_status_) return false;
  siginfo_t info{};
  const bool ended = waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
  if (ended) Kill();
  bool moved_on = ended;
  // The socket comes before the output, so that all of a job's output is in by the time that the job counts as done.
  const auto on_message = [&](const std::string& line) {
    moved_on = true;
    std::string message;
    if (line.empty()) busy_ = false;
    if (!line.empty() && on_message_ && absl::Base64Unescape(line, &message)) on_message_(message);
  };
  while (Read(socket_, SIZE_MAX, on_message)) continue;
  const auto on_line = [&](const std::string& line) {
    if (log_ >= 0) std::ignore = write(log_, (line + "\n").data(), line.size() + 1);
    NoteOutput(line);
    on_output(line);
  };
  Read(output_, kChunkBytes, on_line);
  if (ended && !output_.partial_line.empty()) on_line(output_.partial_line);
  // The board comes last, so that a job that is done has its last phase.
  const std::optional<Phase> phase = board_->ReadIfChanged();
  if (phase) phase_ = *phase;
  return moved_on || phase;
}

std::optional<std::string> WarningIn(const std::string& line) {
  const size_t prefix_end = line.find("] ");
  if (!line.starts_with("W2") || prefix_end == std::string::npos) return std::nullopt;
  return line.substr(prefix_end + 2);
}

int CoreCount() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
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
