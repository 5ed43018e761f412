#include "testing/harness/launcher.h"

#include <sys/wait.h>

#include <algorithm>
#include <filesystem>

#include "testing/harness/cluster.h"
#include "testing/harness/process.h"
#include "testing/harness/records.h"

namespace tandem::harness {
namespace {

namespace fs = std::filesystem;

struct Seat {
  // Null if the rank has no worker.
  std::unique_ptr<WatchedWorker> worker;
  // If so, a bad exit status is no news.
  bool last_job_failed = false;
};

// What a Watch waits for.
struct Goal {
  std::vector<int> ranks;
  // Null if the workers have no job, and are only to exit.
  const LaunchFiles* files = nullptr;
  bool until_exit = false;
  // 0 for no limit.
  double timeout = 0;
  double grace_seconds = 0;
  std::string label = {};
};

LaunchResult FailureIn(const Attrs& outcome, int rank) {
  const auto step = outcome.get<int64_t>("step");
  const auto bad_input = outcome.get<bool>("bad_input");
  const std::string place = bad_input ? "" : Str("rank ", rank, step < 0 ? "" : Str(", step ", step), ": ");
  return {false,     place + outcome.get<std::string>("error"),
          rank,      static_cast<Code>(outcome.get<int>("code")),
          bad_input, step};
}

class Watch {
 public:
  Watch(std::vector<Seat>& seats, Goal goal, std::set<std::string>& shown_warnings)
      : seats_(seats), goal_(std::move(goal)), awaited_(goal_.ranks), shown_warnings_(shown_warnings) {}

  LaunchResult UntilTheEnd() {
    while (!awaited_.empty()) {
      Sleep();
      SignalTrap::ThrowIfInterrupted();
      std::erase_if(awaited_, [&](int rank) { return Update(rank); });
      if (!result_.ok && Now() >= failed_at_ + GraceSeconds()) break;
      if (result_.ok && !awaited_.empty() && IsOverdue()) return Overdue();
      ShowProgress();
    }
    return result_;
  }

 private:
  WatchedWorker& worker(int rank) const { return *seats_[rank].worker; }

  void Sleep() const {
    std::vector<int> all;
    bool must_poll = false;
    for (const int rank : awaited_) {
      const std::vector<int> own = worker(rank).descriptors();
      all.insert(all.end(), own.begin(), own.end());
      must_poll |= own.empty();
    }
    WaitForNews(all, must_poll, last_progress_);
  }

  // Returns whether the rank has reached the goal.
  bool Update(int rank) {
    if (worker(rank).Update([&](const std::string& line) { Echo(rank, line); })) last_progress_ = Now();
    if (!worker(rank).ended() && (goal_.until_exit || worker(rank).busy())) return false;
    if (goal_.files != nullptr || !seats_[rank].last_job_failed) NoteResult(rank);
    return true;
  }

  // A rank that has only lost a peer reports Aborted, and gives way to the peer's own story.
  void NoteResult(int rank) {
    LaunchResult own = Judge(rank);
    seats_[rank].last_job_failed = !own.ok;
    if (own.ok) return;
    const int status = worker(rank).exit_status().value_or(0);
    own.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    own.phase = worker(rank).phase();
    if (result_.ok) failed_at_ = Now();
    if (result_.ok || (result_.code == Code::kAborted && own.code != Code::kAborted)) result_ = own;
  }

  // Under GLOG_v everything is shown, and otherwise glog's warnings.
  void Echo(int rank, const std::string& line) {
    const size_t prefix_end = line.find("] ");
    if (Api().log_enabled(1) != 0) {
      std::fprintf(stderr, "[%srank %d] %s\n", goal_.label.c_str(), rank, line.c_str());
    } else if (line.starts_with("W2") && prefix_end != std::string::npos) {
      const std::string warning = line.substr(prefix_end + 2);
      if (shown_warnings_.insert(warning).second) std::fprintf(stderr, "warning: %s\n", warning.c_str());
    }
  }

  void ShowProgress() {
    constexpr double kSecondsBetweenLines = 2;
    if (goal_.files == nullptr || Now() < last_shown_ + kSecondsBetweenLines) return;
    const std::string& phase = worker(0).phase();
    if (phase == shown_phase_) return;
    std::fprintf(stderr, "[%.0f s] %srank 0 is %s\n", Now() - started_, goal_.label.c_str(), phase.c_str());
    shown_phase_ = phase;
    last_shown_ = Now();
  }

  std::string Doing(int rank) const {
    if (!worker(rank).busy()) return "exiting";
    return worker(rank).phase().empty() ? "starting" : worker(rank).phase();
  }

  LaunchResult Judge(int rank) const {
    const WatchedWorker& judged = worker(rank);
    if (!judged.loss().empty()) {
      return {false, Str("rank ", rank, " was lost while ", Doing(rank), ": ", judged.loss()), rank,
              Code::kUnavailable};
    }
    const int status = judged.exit_status().value_or(0);
    if (WIFSIGNALED(status)) {
      return {false,
              Str("rank ", rank, " died of signal ", WTERMSIG(status), " (", strsignal(WTERMSIG(status)), ") while ",
                  Doing(rank), judged.LastOutput()),
              rank};
    }
    bool lacks_outcome = false;
    if (goal_.files != nullptr) {
      std::error_code missing;
      lacks_outcome = fs::file_size(goal_.files->outcome(rank), missing) == 0 || missing;
      const Attrs outcome = lacks_outcome ? Attrs() : ReadRecord(goal_.files->outcome(rank)).fields;
      if (outcome.has("error")) return FailureIn(outcome, rank);
    }
    if (WEXITSTATUS(status) == 0 && !lacks_outcome) return {};
    return {
        false,
        Str("rank ", rank, " exited with status ", WEXITSTATUS(status), judged.busy() ? " while " + Doing(rank) : "",
            lacks_outcome ? ", and left no result file" : "", judged.LastOutput()),
        rank};
  }

  // A rank that winds up by itself need not be started again.
  double GraceSeconds() const { return std::max(goal_.grace_seconds, result_.code == Code::kAborted ? 1.0 : 0.1); }

  // The workers' own deadlines come first, as they can say more. Starting up does not count against a short timeout.
  bool IsOverdue() const {
    constexpr double kSlackSeconds = 2;
    constexpr double kStartSeconds = 60;
    const bool starting =
        std::any_of(awaited_.begin(), awaited_.end(), [&](int rank) { return worker(rank).phase().empty(); });
    return goal_.timeout > 0 && Now() > last_progress_ + Patience() + (starting ? kStartSeconds : kSlackSeconds);
  }

  double Patience() const {
    constexpr double kExitSeconds = 20;
    const bool working = std::any_of(awaited_.begin(), awaited_.end(), [&](int rank) { return worker(rank).busy(); });
    return working ? goal_.timeout : std::min(goal_.timeout, kExitSeconds);
  }

  LaunchResult Overdue() {
    // A worker may have told its error and then be unable to exit, as when MPI has lost the network.
    for (const int rank : awaited_) {
      if (goal_.files != nullptr && !worker(rank).busy()) NoteResult(rank);
    }
    if (!result_.ok) return result_;
    LaunchResult result{false, Str("no rank made progress for ", Patience(), " s (see --timeout)"), awaited_[0],
                        Code::kDeadlineExceeded};
    result.phase = worker(awaited_[0]).phase();
    for (const int rank : goal_.ranks) {
      const bool is_done = !std::binary_search(awaited_.begin(), awaited_.end(), rank);
      result.message += Str("\n    rank ", rank, " was ", is_done ? "done" : Doing(rank));
    }
    return result;
  }

  std::vector<Seat>& seats_;
  Goal goal_;
  std::vector<int> awaited_;
  std::set<std::string>& shown_warnings_;
  LaunchResult result_;
  double started_ = Now();
  double last_progress_ = started_;
  double last_shown_ = started_;
  double failed_at_ = 0;
  std::string shown_phase_;
};

LaunchResult Unavailable(std::string message) { return {false, std::move(message), -1, Code::kUnavailable, true}; }

}  // namespace

class Launcher::Pool {
 public:
  explicit Pool(const WorkerCommand& command) : command_(command) {}
  ~Pool() {
    if (holder_ == this) holder_ = nullptr;
  }

  LaunchResult Run(const Job& job, const LaunchFiles& files, const std::string& label, bool is_last) {
    // News from other hosts takes longer, and a worker there is harder to replace.
    constexpr double kClusterGraceSeconds = 3;
    timeout_ = job.options.timeout;
    Goal goal{{}, &files, is_last, timeout_, cluster_ ? kClusterGraceSeconds : command_.grace_seconds, label};
    seats_.resize(std::max<size_t>(seats_.size(), job.world_size));
    for (int rank = 0; rank < job.world_size; ++rank) {
      if (seats_[rank].worker) seats_[rank].worker->Update([](const std::string&) {});
      goal.ranks.push_back(rank);
    }
    DropUnfit();
    if (cluster_ && !Claim(job)) return Unavailable("a worker has ended, and MPI cannot take in a new one");
    for (const int rank : goal.ranks) {
      std::unique_ptr<WatchedWorker>& worker = seats_[rank].worker;
      if (!worker && cluster_ && rank > 0) worker = cluster_->StartWorker(rank);
      if (!worker) worker = std::make_unique<WorkerProcess>(command_.arguments, job.options, rank);
      worker->Assign(files);
      if (is_last) worker->Dismiss();
    }
    LaunchResult result = Watch(seats_, goal, shown_warnings_).UntilTheEnd();
    if (is_last) {
      for (const int rank : goal.ranks) seats_[rank] = {};
    }
    DropUnfit();
    return result;
  }

  LaunchResult Finish() {
    Goal goal{{}, nullptr, true, timeout_, command_.grace_seconds};
    std::vector<Seat> leaving = std::exchange(seats_, {});
    for (int rank = 0; rank < std::ssize(leaving); ++rank) {
      if (!leaving[rank].worker) continue;
      leaving[rank].worker->Dismiss();
      goal.ranks.push_back(rank);
    }
    return Watch(leaving, goal, shown_warnings_).UntilTheEnd();
  }

  bool is_idle() const {
    return std::none_of(seats_.begin(), seats_.end(),
                        [](const Seat& seat) { return seat.worker && seat.worker->busy(); });
  }

 private:
  void DropUnfit() {
    for (Seat& seat : seats_) {
      if (seat.worker && (seat.worker->busy() || seat.worker->ended())) seat = {};
    }
  }

  // An outside engine's rank has one worker at a time, and only one of them can ever join MPI.
  bool Claim(const Job& job) {
    static bool has_used_mpi = false;
    if (holder_ != nullptr && holder_ != this) holder_->Finish();
    holder_ = this;
    if (job.placement.communicator != "mpi" || job.world_size == 1) return true;
    return !std::exchange(has_used_mpi, true) ||
           std::all_of(seats_.begin(), seats_.end(), [](const Seat& seat) { return seat.worker != nullptr; });
  }

  static inline Pool* holder_ = nullptr;
  const WorkerCommand& command_;
  Cluster* cluster_ = Cluster::Current();
  std::vector<Seat> seats_;
  double timeout_ = 0;
  // Every rank of every job tends to give the same ones.
  std::set<std::string> shown_warnings_;
};

Launcher::Launcher(WorkerCommand command)
    : command_(std::move(command)),
      folder_(Cluster::Current() ? Cluster::Current()->shared_folder() : ""),
      pool_(std::make_unique<Pool>(command_)) {}

Launcher::~Launcher() {
  if (!failed_jobs_.empty()) folder_.Keep();
  // Workers that exit by themselves write their coverage counts and sanitizer reports.
  if (!pool_->is_idle() || SignalTrap::has_pending()) return;
  try {
    Finish();
  } catch (const Interrupted& interruption) {
    raise(interruption.signal);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "warning: %s\n", error.what());
  }
}

LaunchResult Launcher::Launch(Job job, const std::string& name, const std::string& label) {
  return Dispatch(std::move(job), name, label, false);
}

LaunchResult Launcher::LaunchOnce(Job job, const std::string& name, const std::string& label) {
  return Dispatch(std::move(job), name, label, true);
}

LaunchResult Launcher::Finish() { return pool_->Finish(); }

void Launcher::Discard(const std::string& name) {
  failed_jobs_.erase(name);
  std::error_code ignored;
  fs::remove_all(files(name).folder, ignored);
}

LaunchResult Launcher::Dispatch(Job job, const std::string& name, const std::string& label, bool is_last) {
  constexpr int kMaxRanks = 256;
  if (const Cluster* cluster = Cluster::Current()) {
    cluster->RequireRoomFor(job.world_size);
  } else {
    Require(job.world_size <= kMaxRanks, "at most ", kMaxRanks, " ranks can run on one host, not ", job.world_size);
  }
  if (!job.placement.shortage.empty()) return Unavailable(job.placement.shortage);
  if (!job.options.wrapper.empty()) SignalTrap::LeaveCtrlC();
  SignalTrap::ThrowIfInterrupted();
  Discard(name);
  const LaunchFiles launch = files(name);
  fs::create_directories(launch.rendezvous());
  job.extra = command_.extra;
  AppendRecord(launch.job(), {job.ToAttrs()});
  LaunchResult result = pool_->Run(job, launch, label, is_last);
  if (!result.ok && !result.bad_input) {
    failed_jobs_.insert(name);
    result.message += "\n  The logs are in " + launch.folder;
  }
  return result;
}

std::string OwnExecutable() { return fs::read_symlink("/proc/self/exe"); }

}  // namespace tandem::harness
