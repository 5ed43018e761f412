#include "testing/static_check/children.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <list>
#include <vector>

#include "io/file.h"
#include "testing/support/cores.h"

namespace tandem::static_check {
namespace {

using Clock = std::chrono::steady_clock;

int pipe_to_parent = -1;

// It is killed when this object goes.
class Child {
 public:
  Child(size_t index, pid_t pid, int pipe) : index_(index), pid_(pid), pipe_(pipe) {}
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (pid_ > 0 && kill(pid_, SIGKILL) == 0) Reap();
    close(pipe_);
  }

  size_t index() const { return index_; }
  int pipe() const { return pipe_; }
  double silent_seconds() const { return std::chrono::duration<double>(Clock::now() - last_heard_).count(); }
  // For a sibling, which has a copy of this object.
  void Disown() { pid_ = -1; }

  // False once the child has closed the pipe.
  bool Read(const std::function<void(std::string_view)>& on_record) {
    char chunk[65536];
    const ssize_t count = read(pipe_, chunk, sizeof chunk);
    if (count <= 0) return count < 0 && errno == EINTR;
    last_heard_ = Clock::now();
    unread_.append(chunk, count);
    std::string_view rest = unread_;
    for (size_t size = 0; rest.size() >= sizeof size; rest.remove_prefix(sizeof size + size)) {
      std::memcpy(&size, rest.data(), sizeof size);
      if (rest.size() - sizeof size < size) break;
      on_record(rest.substr(sizeof size, size));
    }
    unread_.erase(0, unread_.size() - rest.size());
    return true;
  }

  // How it failed, or "".
  std::string Reap() {
    int status = 0;
    while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) continue;
    pid_ = -1;
    if (WIFSIGNALED(status)) return Str("died of signal ", WTERMSIG(status), " (", strsignal(WTERMSIG(status)), ")");
    return WEXITSTATUS(status) == 0 ? "" : Str("exited with status ", WEXITSTATUS(status));
  }

 private:
  size_t index_;
  pid_t pid_;
  int pipe_;
  std::string unread_;
  Clock::time_point last_heard_ = Clock::now();
};

void BecomeChild(pid_t parent, int pipe, bool show_output) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) EndChild(false);
  for (const int number : {SIGINT, SIGTERM}) signal(number, SIG_DFL);
  if (pipe_to_parent >= 0) close(pipe_to_parent);
  pipe_to_parent = pipe;
  if (show_output) return;
  const int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
  dup2(null, STDOUT_FILENO);
  dup2(null, STDERR_FILENO);
}

// Waits for news from the children, and drops those that have ended. Returns whether all went well.
bool Attend(std::list<Child>& running, const ChildOptions& options) {
  constexpr int kMillisecondsBetweenDeadlineChecks = 100;
  std::vector<pollfd> pipes;
  for (const Child& child : running) pipes.push_back({child.pipe(), POLLIN, 0});
  poll(pipes.data(), pipes.size(), options.timeout > 0 ? kMillisecondsBetweenDeadlineChecks : -1);
  bool ok = true;
  auto pipe = pipes.begin();
  for (auto child = running.begin(); child != running.end(); ++pipe) {
    std::optional<std::string> end;
    if (pipe->revents != 0) {
      if (!child->Read(options.on_record)) end = child->Reap();
    } else if (options.timeout > 0 && child->silent_seconds() > options.timeout) {
      end = Str("did not finish within ", options.timeout, " s");
    }
    if (end && !end->empty()) {
      options.on_failure(child->index(), *end);
      ok = false;
    }
    child = end ? running.erase(child) : std::next(child);
  }
  return ok;
}

}  // namespace

std::optional<size_t> ForkChildren(size_t count, const ChildOptions& options) {
  const pid_t self = getpid();
  const size_t most_at_once = CoreCount();
  std::list<Child> running;
  std::fflush(nullptr);
  for (size_t next = 0; next < count || !running.empty();) {
    if (next == count || running.size() == most_at_once) {
      if (!Attend(running, options)) next = count;
      continue;
    }
    int ends[2];
    const pid_t pid = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (pid < 0) Fail(Code::kResourceExhausted, "cannot start a process to compile in: ", std::strerror(errno));
    close(ends[pid == 0 ? 0 : 1]);
    if (pid == 0) {
      for (Child& sibling : running) sibling.Disown();
      BecomeChild(self, ends[1], options.show_output);
      return next;
    }
    running.emplace_back(next++, pid, ends[0]);
  }
  return std::nullopt;
}

void SendToParent(std::string_view record) {
  const size_t size = record.size();
  std::string framed(reinterpret_cast<const char*>(&size), sizeof size);
  io::WriteFully(pipe_to_parent, framed.append(record), "the pipe to the parent process");
}

void EndChild(bool ok) {
  std::fflush(nullptr);
  _exit(ok ? 0 : 1);
}

}  // namespace tandem::static_check
