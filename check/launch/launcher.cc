#include "check/launch/launcher.h"

#include <algorithm>
#include <filesystem>

#include "check/launch/placement.h"
#include "check/messages/wire.h"

namespace tandem::harness {
namespace {

JobResult Unavailable(const std::string& message) {
  return {{.ok = false, .message = message, .code = Code::kUnavailable, .bad_input = true}};
}

}  // namespace

Launcher::Launcher(const Context& context, const LaunchOptions& options)
    : context_(context),
      folder_(context.cluster == nullptr ? options.temporary_folder : context.cluster->shared_folder()),
      sink_{this,
            [](void* self, int32_t level, const char* message) { static_cast<Launcher*>(self)->Log(level, message); }},
      outer_sink_(Api().log_redirect(&sink_)) {
  if (!options.keep_work_folder) return;
  folder_.Keep();
  context_.on_event({EventKind::kLog, Str("DEBUG is set, so the work folder is kept: ", folder_.path(), "\n")});
}

Launcher::~Launcher() {
  if (!failed_jobs_.empty()) folder_.Keep();
  try {
    // Workers that exit by themselves write their coverage counts and sanitizer reports.
    if (std::ranges::none_of(workers_, [](const auto& worker) { return worker && worker->busy(); })) Finish();
  } catch (...) {
    workers_.clear();
  }
  Api().log_redirect(outer_sink_);
}

void Launcher::Log(int level, const std::string& message) {
  if (level >= TDM_LOG_INFO) {
    context_.on_event({EventKind::kLog, message + "\n"});
  } else if (!is_quiet_ && warnings_.insert(message).second) {
    context_.on_event({EventKind::kWarning, message});
  }
}

JobResult Launcher::Launch(Job job, const std::string& name, bool is_last, const std::function<void()>& on_wake) {
  constexpr int kMaxRanks = 256;
  const int ranks = RunsOnEveryRank(job) ? job.world_size : 1;
  if (context_.cluster != nullptr) context_.cluster->RequireRoomFor(ranks);
  Require(context_.cluster != nullptr || ranks <= kMaxRanks, "at most ", kMaxRanks, " ranks can run on one host, not ",
          ranks);
  if (RunsOnEveryRank(job) && !job.placement.shortage.empty()) return Unavailable(job.placement.shortage);
  context_.throw_if_cancelled();
  if (!StartWorkers(job, ranks)) return Unavailable("a worker has ended, and MPI cannot take in a new one");

  Discard(name);
  const JobFiles job_files = files(name);
  std::filesystem::create_directories(job_files.rendezvous());
  job.extra = context_.workers.extra;
  io::AppendToFile(job_files.job(), {Serialize(job)});
  for (int rank = 0; rank < ranks; ++rank) {
    workers_[rank]->Assign(job_files);
    if (is_last) workers_[rank]->Dismiss();
  }
  timeout_ = job.request.timeout;
  const bool is_side = job.task == Task::kRun && job.model_key > 0;
  is_quiet_ = job.is_quiet;
  JobResult result = Wait(ranks, &job_files, is_last, is_side ? Str("passes ", name, ": ") : "",
                          on_wake ? on_wake : context_.throw_if_cancelled);
  is_quiet_ = false;
  for (std::unique_ptr<WatchedWorker>& worker : workers_) {
    if (worker && (worker->busy() || worker->ended() || is_last)) worker.reset();
  }
  if (std::filesystem::exists(job_files.printed())) {
    context_.on_event({EventKind::kLog, std::string(io::FileBytes(job_files.printed()).bytes())});
  }
  // A full disk may show as any failure, such as a communicator's that cannot meet its peers.
  std::error_code unknown;
  if (!result.ok && !result.is_machine_fault && std::filesystem::space(folder(), unknown).available == 0) {
    result.message.insert(0, Str("the disk of ", folder(), " is full; free some space, or set TMPDIR\n  "));
    result.is_machine_fault = true;
  }
  if (!result.ok && !result.bad_input) failed_jobs_.insert(name);
  if (result.is_machine_fault) {
    result.message = WithLogs(result, job_files);
    throw MachineFault(result);
  }
  return result;
}

bool Launcher::StartWorkers(const Job& job, int ranks) {
  workers_.resize(std::max<size_t>(workers_.size(), ranks));
  for (std::unique_ptr<WatchedWorker>& worker : workers_) {
    if (worker) worker->Update([](const std::string&) {});
    if (worker && worker->ended()) worker.reset();
  }
  const bool joins_mpi = ranks > 1 && CommunicatorHas(job.request.communicator, TDM_COMMUNICATOR_NEEDS_MPI_LAUNCH);
  if (joins_mpi && std::exchange(has_joined_mpi_, true) && std::ranges::any_of(workers_, std::logical_not()))
    return false;
  for (int rank = 0; rank < ranks; ++rank) {
    if (workers_[rank]) continue;
    workers_[rank] = context_.cluster != nullptr && rank > 0
                         ? context_.cluster->StartWorker(rank)
                         : std::make_unique<WorkerProcess>(context_.workers, job.request, rank);
  }
  return true;
}

JobResult Launcher::Finish() {
  for (const std::unique_ptr<WatchedWorker>& worker : workers_) {
    if (worker) worker->Dismiss();
  }
  const JobResult result =
      Wait(static_cast<int>(workers_.size()), nullptr, /*until_exit=*/true, "", context_.throw_if_cancelled);
  workers_.clear();
  return result;
}

JobResult Launcher::Wait(int ranks, const JobFiles* files, bool until_exit, const std::string& label,
                         const std::function<void()>& watch) {
  // News from other hosts takes longer, and a worker there is harder to replace.
  constexpr double kClusterGraceSeconds = 3;
  const double grace = context_.cluster == nullptr ? context_.workers.grace_seconds : kClusterGraceSeconds;
  // Under GLOG_v all of a worker's output is passed on, and otherwise only the lines that glog marks as warnings.
  const auto on_output = [&](int rank, const std::string& line) {
    if (Api().log_enabled(1) != 0) return Log(1, Str("[", label, "rank ", rank, "] ", line));
    if (const std::optional<std::string> warning = WarningIn(line)) Log(TDM_LOG_WARNING, *warning);
  };
  const auto on_wake = [&, start = Now()] {
    watch();
    if (files == nullptr) return;
    context_.on_event({EventKind::kProgress, Str(label, "rank 0 is ", Describe(workers_[0]->phase())), Now() - start});
  };
  const auto on_end = [&](int rank, bool ok) {
    const bool had_failed = failed_ranks_.erase(rank) > 0;
    if (!ok) failed_ranks_.insert(rank);
    return files != nullptr || !had_failed;
  };
  Supervision supervision{{}, files, until_exit, timeout_, grace, on_output, on_wake, on_end};
  for (int rank = 0; rank < ranks; ++rank) supervision.workers.push_back(workers_[rank].get());
  return Supervise(supervision);
}

void Launcher::Discard(const std::string& name) {
  failed_jobs_.erase(name);
  std::error_code ignored;
  std::filesystem::remove_all(files(name).folder, ignored);
}

std::string WithLogs(const JobResult& failure, const JobFiles& files) {
  if (failure.bad_input || !std::filesystem::exists(files.folder)) return failure.message;
  return failure.message + "\n  The logs are in " + files.folder;
}

}  // namespace tandem::harness
