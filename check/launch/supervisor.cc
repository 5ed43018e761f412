#include "check/launch/supervisor.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <list>

#include "check/launch/records.h"

namespace tandem::harness {
namespace {

std::string Doing(const WatchedWorker& worker) { return worker.busy() ? Describe(worker.phase()) : "exiting"; }

JobResult FailureOf(const WatchedWorker& worker, int rank, const std::string& message, Code code = Code::kInternal) {
  return {{.ok = false, .message = message, .failed_rank = rank, .code = code}, worker.phase()};
}

JobResult AsMachineFault(JobResult failure) {
  failure.is_machine_fault = true;
  return failure;
}

// No program brings these on itself by a fault of its own.
bool ComesFromOutside(int signal) {
  return signal == SIGKILL || signal == SIGTERM || signal == SIGINT || signal == SIGHUP || signal == SIGQUIT;
}

JobResult DeathOf(const WatchedWorker& worker, int rank, int signal) {
  JobResult death =
      FailureOf(worker, rank, Str("rank ", rank, " died of signal ", signal, " (", strsignal(signal), ")"));
  death.signal = signal;
  death.is_machine_fault = ComesFromOutside(signal);
  if (death.is_machine_fault) {
    death.message += Str(", which came from outside", signal == SIGKILL ? ", as when memory runs out," : ",");
  }
  death.message += Str(" while ", Doing(worker), worker.LastOutput());
  return death;
}

// Says how a worker's job went, once it is done or the worker has ended. `files` is null if it writes no outcome.
JobResult ResultOf(const WatchedWorker& worker, int rank, const JobFiles* files) {
  const std::string name = Str("rank ", rank);
  if (!worker.loss().empty()) {
    return AsMachineFault(
        FailureOf(worker, rank, Str(name, " was lost while ", Doing(worker), ": ", worker.loss()), Code::kUnavailable));
  }
  const int status = worker.exit_status().value_or(0);
  if (WIFSIGNALED(status)) return DeathOf(worker, rank, WTERMSIG(status));
  if (WEXITSTATUS(status) == kExitDiskFull) {
    return AsMachineFault(FailureOf(
        worker, rank,
        Str(name, " has no room on the disk for its results; free some space, or set TMPDIR", worker.LastOutput()),
        Code::kResourceExhausted));
  }
  std::error_code missing;
  const bool lacks_outcome =
      files == nullptr ? worker.busy() : std::filesystem::file_size(files->outcome(rank), missing) == 0 || missing;
  if (files != nullptr && !lacks_outcome) {
    if (std::optional<JobResult> failure = RecordReader(files->outcome(rank)).Next().outcome.failure) {
      const std::string step = failure->failed_step < 0 ? "" : Str(", step ", failure->failed_step);
      if (!failure->bad_input) failure->message.insert(0, name + step + ": ");
      return *failure;
    }
  }
  if (WEXITSTATUS(status) == 0 && !lacks_outcome) return {};
  return FailureOf(
      worker, rank,
      Str(name, " exited with status ", WEXITSTATUS(status), worker.busy() ? " while " + Doing(worker) : "",
          lacks_outcome ? ", and left no result file" : "", worker.LastOutput()));
}

void WaitFor(const std::vector<const WatchedWorker*>& workers, double last_news) {
  std::vector<int> all;
  bool must_poll = false;
  for (const WatchedWorker* worker : workers) {
    const std::vector<int> own = worker->descriptors();
    all.insert(all.end(), own.begin(), own.end());
    must_poll |= own.empty();
  }
  WaitForNews(all, must_poll, last_news);
}

class Supervisor {
 public:
  explicit Supervisor(const Supervision& supervision) : supervision_(supervision) {
    for (int rank = 0; rank < std::ssize(supervision_.workers); ++rank) {
      if (supervision_.workers[rank] != nullptr) awaited_.push_back(rank);
    }
  }

  JobResult Run() {
    while (!awaited_.empty()) {
      std::vector<const WatchedWorker*> workers(awaited_.size());
      std::ranges::transform(awaited_, workers.begin(), [&](int rank) { return &worker(rank); });
      WaitFor(workers, last_progress_);
      std::erase_if(awaited_, [&](int rank) { return Update(rank); });
      supervision_.on_wake();
      if (result_.ok && !awaited_.empty() && IsOverdue()) NoteTimeout();
      if (!result_.ok && Now() >= grace_end_) break;
    }
    // A rank that gave up waiting was on neither side itself. The rank that it waited for is still where it stuck.
    for (const int rank : awaited_) {
      const bool was_waiting = result_.code == Code::kDeadlineExceeded && result_.failed_in.role == Role::kNeither;
      if (was_waiting && worker(rank).busy() && worker(rank).phase().role != Role::kNeither) {
        result_.failed_in = worker(rank).phase();
      }
    }
    if (!result_.ok) result_.phase = Describe(result_.failed_in);
    return result_;
  }

 private:
  WatchedWorker& worker(int rank) const { return *supervision_.workers[rank]; }

  // Returns whether the rank is done.
  bool Update(int rank) {
    if (worker(rank).Update([&](const std::string& line) { supervision_.on_output(rank, line); }))
      last_progress_ = Now();
    if (!worker(rank).ended() && (supervision_.until_exit || worker(rank).busy())) return false;
    NoteResult(rank);
    return true;
  }

  // A rank that has only lost a peer reports Aborted, and the peer's own failure then takes its place.
  void NoteResult(int rank) {
    const JobResult own = ResultOf(worker(rank), rank, supervision_.files);
    if (!supervision_.on_end(rank, own.ok) || own.ok) return;
    if (result_.ok) failed_at_ = Now();
    if (result_.ok || (result_.code == Code::kAborted && own.code != Code::kAborted)) result_ = own;
    // A rank that winds up by itself need not be started again.
    grace_end_ = failed_at_ + std::max(supervision_.grace_seconds, result_.code == Code::kAborted ? 1.0 : 0.1);
  }

  // The workers' own deadlines come first, as they can say more. Starting up does not count against a short timeout.
  bool IsOverdue() const {
    constexpr double kSlackSeconds = 2;
    constexpr double kStartSeconds = 60;
    const bool starting =
        std::ranges::any_of(awaited_, [&](int rank) { return worker(rank).phase().activity.empty(); });
    return supervision_.timeout > 0 && Now() > last_progress_ + Patience() + (starting ? kStartSeconds : kSlackSeconds);
  }

  double Patience() const {
    constexpr double kExitSeconds = 20;
    const bool working = std::ranges::any_of(awaited_, [&](int rank) { return worker(rank).busy(); });
    return working ? supervision_.timeout : std::min(supervision_.timeout, kExitSeconds);
  }

  void NoteTimeout() {
    // A worker may have told its error and then be unable to exit, as when MPI has lost the network.
    for (const int rank : awaited_) {
      if (supervision_.files != nullptr && !worker(rank).busy()) NoteResult(rank);
    }
    grace_end_ = 0;
    if (!result_.ok) return;
    std::string message = Str("no rank made progress for ", Patience(), " s (see --timeout)");
    for (int rank = 0; rank < std::ssize(supervision_.workers); ++rank) {
      message +=
          Str("\n    rank ", rank, " was ", std::ranges::binary_search(awaited_, rank) ? Doing(worker(rank)) : "done");
    }
    result_ = FailureOf(worker(awaited_[0]), awaited_[0], message, Code::kDeadlineExceeded);
  }

  const Supervision& supervision_;
  std::vector<int> awaited_;
  JobResult result_;
  double last_progress_ = Now();
  double failed_at_ = 0;
  double grace_end_ = 0;
};

}  // namespace

JobResult Supervise(const Supervision& supervision) { return Supervisor(supervision).Run(); }

std::unique_ptr<WorkerLink> ForkWorkers(const std::vector<int>& ranks, double timeout, WorkerLink& own,
                                        const std::function<bool(const std::string&)>& on_message,
                                        const std::function<void(const JobResult&)>& on_failure) {
  struct Fork {
    int rank;
    std::unique_ptr<WorkerProcess> worker;
    double last_progress;
  };
  std::list<Fork> running;
  bool goes_on = true;
  const auto receive = [&](const std::string& message) { goes_on &= on_message(message); };
  // What a fork prints goes into this process's log.
  const auto relay = [](const std::string& line) { io::WriteFully(STDOUT_FILENO, line + "\n", "the log"); };
  for (auto next = ranks.begin(); (goes_on && next != ranks.end()) || !running.empty();) {
    while (goes_on && next != ranks.end() && std::ssize(running) < CoreCount()) {
      std::unique_ptr<WorkerLink> link;
      running.push_back({*next, std::make_unique<WorkerProcess>(*next, receive, link), Now()});
      ++next;
      if (!link) continue;
      // The fork has copies of these objects, whose destructors would kill it and its siblings.
      for (Fork& fork : running) std::ignore = fork.worker.release();
      return link;
    }
    std::vector<const WatchedWorker*> workers;
    for (const Fork& fork : running) workers.push_back(fork.worker.get());
    WaitFor(workers, Now());
    own.Announce(own.phase());
    running.remove_if([&](Fork& fork) {
      WatchedWorker& worker = *fork.worker;
      if (worker.Update(relay)) fork.last_progress = Now();
      const bool is_overdue = timeout > 0 && Now() > fork.last_progress + timeout;
      if (worker.busy() && !worker.ended() && !is_overdue) return false;
      const JobResult result =
          worker.busy() && !worker.ended()
              ? FailureOf(worker, fork.rank,
                          Str("rank ", fork.rank, " did not finish within ", timeout, " s while ", Doing(worker)),
                          Code::kDeadlineExceeded)
              : ResultOf(worker, fork.rank, nullptr);
      if (!result.ok) on_failure(result);
      goes_on &= result.ok;
      return true;
    });
  }
  return nullptr;
}

}  // namespace tandem::harness
