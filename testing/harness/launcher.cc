#include "testing/harness/launcher.h"

#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <filesystem>

#include "testing/harness/process.h"
#include "testing/harness/records.h"

namespace tandem::harness {
namespace {

namespace fs = std::filesystem;

volatile sig_atomic_t pending_signal = 0;

// Turns the signals that end a program into Interrupted, for as long as it lives.
class SignalTrap {
 public:
  // In a debugger, Ctrl-C is for the debugger.
  explicit SignalTrap(bool leave_ctrl_c) {
    pending_signal = 0;
    for (size_t i = 0; i < std::size(kSignals); ++i) {
      struct sigaction action{};
      action.sa_handler =
          leave_ctrl_c && kSignals[i] == SIGINT ? [](int) {} : [](int number) { pending_signal = number; };
      sigaction(kSignals[i], nullptr, &previous_[i]);
      if (previous_[i].sa_handler != SIG_IGN) sigaction(kSignals[i], &action, nullptr);
    }
  }
  ~SignalTrap() {
    for (size_t i = 0; i < std::size(kSignals); ++i) sigaction(kSignals[i], &previous_[i], nullptr);
  }

 private:
  static constexpr int kSignals[] = {SIGINT, SIGTERM, SIGHUP};
  struct sigaction previous_[std::size(kSignals)];
};

double Now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

class Watch {
 public:
  Watch(const Job& job, const LaunchFiles& files, const WorkerCommand& command, std::string label,
        std::set<std::string>& shown_warnings)
      : job_(job), files_(files), command_(command), label_(std::move(label)), shown_warnings_(shown_warnings) {
    for (int rank = 0; rank < job.world_size; ++rank) {
      const bool wrapped = !job.options.wrapper.empty() && rank == job.options.wrapper_rank;
      std::vector<std::string> arguments = wrapped ? job.options.wrapper : std::vector<std::string>();
      arguments.insert(arguments.end(), command.arguments.begin(), command.arguments.end());
      workers_.emplace_back(arguments, files, rank, wrapped);
    }
  }

  LaunchResult UntilTheEnd() {
    for (int running = job_.world_size; running > 0;) {
      WaitForNews();
      if (pending_signal != 0) throw Interrupted{pending_signal};
      for (int rank = 0; rank < job_.world_size; ++rank) {
        WorkerProcess& worker = workers_[rank];
        if (worker.exit_status()) continue;
        if (worker.Update([&](const std::string& line) { Echo(rank, line); })) last_progress_ = Now();
        if (!worker.exit_status()) continue;
        --running;
        NoteEnd(rank);
      }
      if (!result_.ok && Now() >= failed_at_ + GraceSeconds()) break;
      if (result_.ok && running > 0 && IsOverdue()) return Overdue();
      ShowProgress();
    }
    return result_;
  }

 private:
  void WaitForNews() const {
    std::vector<pollfd> descriptors;
    int milliseconds = 50;
    for (const WorkerProcess& worker : workers_) {
      for (const int descriptor : worker.descriptors()) descriptors.push_back({descriptor, POLLIN, 0});
      // It has closed its pipes, so it is about to end.
      if (!worker.exit_status() && worker.descriptors().empty()) milliseconds = 1;
    }
    poll(descriptors.data(), descriptors.size(), milliseconds);
  }

  // Under GLOG_v everything is shown, and otherwise glog's warnings.
  void Echo(int rank, const std::string& line) {
    const size_t prefix_end = line.find("] ");
    if (Api().log_enabled(1) != 0) {
      std::fprintf(stderr, "[%srank %d] %s\n", label_.c_str(), rank, line.c_str());
    } else if (line.starts_with("W2") && prefix_end != std::string::npos) {
      const std::string warning = line.substr(prefix_end + 2);
      if (shown_warnings_.insert(warning).second) std::fprintf(stderr, "warning: %s\n", warning.c_str());
    }
  }

  void ShowProgress() {
    constexpr double kSecondsBetweenLines = 2;
    const std::string& phase = workers_[0].phase();
    if (Now() < last_shown_ + kSecondsBetweenLines || phase == shown_phase_) return;
    std::fprintf(stderr, "[%.0f s] %srank 0 is %s\n", Now() - started_, label_.c_str(), phase.c_str());
    shown_phase_ = phase;
    last_shown_ = Now();
  }

  LaunchResult Judge(int rank) const {
    const WorkerProcess& worker = workers_[rank];
    const int status = *worker.exit_status();
    const std::string doing = worker.phase().empty() ? "starting" : worker.phase();
    if (WIFSIGNALED(status)) {
      return {false,
              Str("rank ", rank, " died of signal ", WTERMSIG(status), " (", strsignal(WTERMSIG(status)), ") while ",
                  doing, worker.LastOutput()),
              rank};
    }
    std::error_code missing;
    const bool has_outcome = fs::file_size(files_.outcome(rank), missing) > 0 && !missing;
    const Attrs outcome = has_outcome ? ReadRecord(files_.outcome(rank)).fields : Attrs();
    if (outcome.has("error")) {
      const auto step = outcome.get<int64_t>("step");
      const auto bad_input = outcome.get<bool>("bad_input");
      const std::string place = bad_input ? "" : Str("rank ", rank, step < 0 ? "" : Str(", step ", step), ": ");
      return {false,     place + outcome.get<std::string>("error"),
              rank,      static_cast<Code>(outcome.get<int>("code")),
              bad_input, step};
    }
    if (WEXITSTATUS(status) == 0 && has_outcome) return {};
    return {false,
            Str("rank ", rank, " exited with status ", WEXITSTATUS(status), " while ", doing,
                has_outcome ? "" : ", and left no result file", worker.LastOutput()),
            rank};
  }

  // A rank that has only lost a peer reports Aborted, and gives way to the peer's own story.
  void NoteEnd(int rank) {
    const LaunchResult own = Judge(rank);
    if (own.ok) return;
    if (result_.ok) failed_at_ = Now();
    if (result_.ok || (result_.code == Code::kAborted && own.code != Code::kAborted)) result_ = own;
  }

  double GraceSeconds() const { return std::max(command_.grace_seconds, result_.code == Code::kAborted ? 1.0 : 0.0); }

  // The workers' own deadlines come first, as they can say more. Starting up does not count against a short timeout.
  bool IsOverdue() const {
    constexpr double kSlackSeconds = 2;
    constexpr double kStartSeconds = 60;
    const bool starting = std::any_of(workers_.begin(), workers_.end(), [](const WorkerProcess& worker) {
      return worker.phase().empty() && !worker.exit_status();
    });
    return job_.options.timeout > 0 &&
           Now() > last_progress_ + job_.options.timeout + (starting ? kStartSeconds : kSlackSeconds);
  }

  LaunchResult Overdue() const {
    LaunchResult result{false, Str("no rank made progress for ", job_.options.timeout, " s (see --timeout)"), -1,
                        Code::kDeadlineExceeded};
    for (int rank = 0; rank < job_.world_size; ++rank) {
      const WorkerProcess& worker = workers_[rank];
      if (!worker.exit_status() && result.failed_rank < 0) result.failed_rank = rank;
      result.message += Str("\n    rank ", rank, " was ",
                            worker.exit_status()     ? "done"
                            : worker.phase().empty() ? "starting"
                                                     : worker.phase());
    }
    return result;
  }

  const Job& job_;
  const LaunchFiles& files_;
  const WorkerCommand& command_;
  std::string label_;
  std::set<std::string>& shown_warnings_;
  std::deque<WorkerProcess> workers_;
  LaunchResult result_;
  double started_ = Now();
  double last_progress_ = started_;
  double last_shown_ = started_;
  double failed_at_ = 0;
  std::string shown_phase_;
};

}  // namespace

LaunchResult Launcher::Launch(Job job, const std::string& name, const std::string& label) {
  constexpr int kMaxRanks = 256;
  Require(job.world_size <= kMaxRanks, "at most ", kMaxRanks, " ranks can run on one host, not ", job.world_size);
  const LaunchFiles launch = files(name);
  fs::create_directories(launch.rendezvous());
  job.extra = command_.extra;
  AppendRecord(launch.job(), {job.ToAttrs()});
  const SignalTrap trap(!job.options.wrapper.empty());
  LaunchResult result = Watch(job, launch, command_, label, shown_warnings_).UntilTheEnd();
  if (!result.ok && !result.bad_input) {
    folder_.Keep();
    result.message += "\n  The logs are in " + launch.folder;
  }
  return result;
}

std::string OwnExecutable() { return fs::read_symlink("/proc/self/exe"); }

}  // namespace tandem::harness
