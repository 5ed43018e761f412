#include "check/worker/worker.h"

#include <glog/logging.h>
#include <unistd.h>

#include <filesystem>
#include <sstream>

#include "check/launch/job.h"
#include "check/messages/wire.h"
#include "check/model/annotations.h"
#include "check/reproduce/folder.h"
#include "check/static/static_check.h"
#include "check/worker/steps.h"
#include "tandem/embed.h"

namespace tandem::harness {

Worker* Worker::Current() {
  static Worker* const worker = []() -> Worker* {
    const char* value = std::getenv(kWorkerVariable);
    int rank = 0;
    int socket = 0;
    int board = 0;
    if (value == nullptr || !(std::istringstream(value) >> rank >> socket >> board)) return nullptr;
    // The worker's own children must not take themselves for workers.
    unsetenv(kWorkerVariable);
    return new Worker(rank, socket, board);
  }();
  return worker;
}

Worker::Worker(int rank, int socket, int board) : link_(rank, socket, board) {
  google::InstallFailureSignalHandler();
  if (!TakeJob()) Fail(Code::kAborted, "the launcher has gone");
}

ExecutorOptions Worker::executor_options() const { return ExecutorOptionsFor(job_, link_.rank(), files_.rendezvous()); }

bool Worker::TakeJob() {
  const std::optional<JobFiles> files = link_.NextJob();
  if (!files) return false;
  files_ = *files;
  const int64_t last_key = job_.model_key;
  job_ = Parse<Job>(io::FileBytes(files_.job()).bytes());
  if (job_.model_key == 0 || job_.model_key != last_key) reference_model_ = tested_model_ = std::nullopt;
  return true;
}

bool Worker::ForEachJob(const std::function<Record()>& work) {
  const auto outcome = [&] { return files_.outcome(link_.rank()); };
  for (;;) {
    bool went_well = true;
    try {
      // Nothing of the tested side has happened yet, so a crash here is not its fault.
      link_.EnterSituation("");
      link_.Announce({"setting up", Role::kReference});
      for (const std::string& plugin : job_.request.plugins) ReadingInput([&] { LoadPlugin(plugin); });
      AppendRecord(outcome(), work());
    } catch (...) {
      const JobResult failure = CurrentFailure(link_);
      TANDEM_LOG(TDM_LOG_ERROR, failure.message);
      unlink(outcome().c_str());
      try {
        AppendRecord(outcome(), {{failure}});
      } catch (const io::DiskFull&) {
        _exit(kExitDiskFull);
      }
      went_well = false;
    }
    link_.Done();
    if (!TakeJob()) return went_well;
  }
}

bool Worker::Serve(const ModelBuilder& own, const compare::Aligner& align) {
  return ForEachJob([&] { return DoTask(own, align); });
}

bool Worker::ServeWith(const std::function<void()>& body) {
  return ForEachJob([&] {
    link_.Announce("running the test");
    body();
    return Record();
  });
}

const LoadedModel& Worker::ModelOf(Role role, const ModelBuilder& own) {
  if (!reference_model_) reference_model_ = ReadingInput([&] { return LoadModel(job_, link_.rank(), own); });
  if (role != Role::kTested) return *reference_model_;
  try {
    if (!tested_model_) tested_model_ = LoadTestedModel(job_, link_.rank(), own, *reference_model_);
  } catch (const Error& error) {
    // An invalid file is the fault of the tool that wrote it. One that is absent, or beyond Tandem, is bad input.
    std::error_code ignored;
    const bool is_file = std::filesystem::is_regular_file(ForRank(job_.request.against, link_.rank()), ignored);
    if (!is_file || error.code() != Code::kInvalidArgument) throw BadInput(error);
    link_.Announce({"loading the other model", Role::kTested});
    throw;
  }
  return *tested_model_;
}

Record Worker::DoTask(const ModelBuilder& own, const compare::Aligner& align) {
  const auto load = [&](int rank) { return rank == 0 ? ModelOf(Role::kReference, own) : LoadModel(job_, rank, own); };
  if (job_.task == Task::kMatchCommunication) {
    return {{.comparison = static_check::CheckCommunication(job_, load(0), load, link_)}};
  }
  if (job_.task == Task::kWriteReproduction) {
    const auto load_tested = [&](int rank) {
      return rank == 0 ? ModelOf(Role::kTested, own) : LoadTestedModel(job_, rank, own, {});
    };
    return {{.reproduction_ops = ReadingInput([&] { return reproduce::WriteFolder(job_, load, load_tested); })}};
  }

  ExecutorOptions options = executor_options();
  options.experimental.set("connect_at_once", job_.world_size > 1);
  // In a comparison, each form of each program has a plan, as does each shape of message.
  if (job_.task != Task::kRun) options.max_cached_plans = 256;
  const Executor executor = ReadingInput([&] { return Executor(options); });
  const auto print = [&](const std::string& text) {
    if (link_.rank() == 0) io::AppendToFile(files_.printed(), {text});
  };
  if (job_.task == Task::kRun) return RunSteps(job_, ModelOf(job_.role, own), executor, link_, files_, print);
  const LoadedModel& reference = ModelOf(Role::kReference, own);
  const LoadedModel& tested = job_.task == Task::kComparePasses ? ModelOf(Role::kTested, own) : reference;
  Record record = compare::CompareSides(job_, reference, tested, align, executor, link_, print);
  const std::string training = job_.is_prepared ? "" : DescribeTraining(reference.module, job_.request);
  if (record.outcome.comparison && !training.empty()) record.outcome.comparison->result.notes.push_back(training);
  return record;
}

}  // namespace tandem::harness
