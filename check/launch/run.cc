#include "check/launch/run.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "check/model/checkpoint.h"
#include "check/model/compilation.h"
#include "check/report/cost.h"
#include "io/tensor_file.h"

namespace tandem::harness {
namespace {

using Shards = std::vector<std::vector<Shard>>;

Attrs AsHeld(const std::vector<Shard>& shards) {
  std::vector<Attrs::Entry> entries;
  entries.reserve(shards.size());
  for (const Shard& shard : shards) entries.emplace_back(shard.name, shard.tensor);
  return Attrs(std::move(entries));
}

Attrs Scalars(Shards shards) {
  for (std::vector<Shard>& own : shards) {
    std::erase_if(own, [](const Shard& shard) { return ElementCount(shard.global_shape) != 1; });
  }
  Attrs scalars;
  for (const auto& [name, whole] : Assemble(shards)) {
    const Tensor tensor = whole.AsTensor();
    const long double number = io::ExactAt(tensor, 0);
    const bool is_integer = !IsFloat(tensor.dtype()) && number <= INT64_MAX;
    scalars.set(name, is_integer ? Attr(static_cast<int64_t>(number)) : Attr(tensor.at(0)));
  }
  return scalars;
}

void WriteTensors(const std::string& path, const Shards& shards, const Attrs& metadata) {
  if (path.empty()) return;
  if (IsPerRank(path)) {
    for (int rank = 0; rank < std::ssize(shards); ++rank) {
      io::WriteTensorFile(ForRank(path, rank), AsHeld(shards[rank]), metadata);
    }
    return;
  }
  const Attrs whole = Assemble(shards);
  const auto variant = std::find_if(whole.begin(), whole.end(),
                                    [](const auto& entry) { return entry.first.find("@rank") != std::string::npos; });
  if (variant != whole.end()) {
    TANDEM_LOG(TDM_LOG_WARNING, "the ranks' values differ, so ", path, " also holds copies such as '", variant->first,
               "'; put {rank} in its name for a file a rank");
  }
  io::WriteTensorFile(path, whole, metadata);
}

Shards ShardsOf(const std::vector<Record>& records) {
  Shards shards(records.size());
  std::ranges::transform(records, shards.begin(), &Record::shards);
  return shards;
}

// A mapped tensor would keep its file on the disk.
Shards Copied(Shards shards) {
  for (std::vector<Shard>& own : shards) {
    for (Shard& shard : own) shard.tensor = Tensor::FromDLPack(shard.tensor.ToDLPack());
  }
  return shards;
}

std::string StepLine(const Event& step) {
  std::string text = Str("step ", step.step, ": ");
  for (const auto& [name, value] : step.scalars) {
    text += Str(name, " = ", value.kind() == Attr::Kind::kInt ? Str(value.AsInt()) : Str(value.AsFloat()), ", ");
  }
  return text + Str(static_cast<double>(static_cast<int64_t>(step.seconds * 1e5)) / 100, " ms\n");
}

}  // namespace

FollowedRun::FollowedRun(Job job, Launcher& launcher, std::string name, bool reports_steps)
    : job_(std::move(job)),
      launcher_(launcher),
      name_(std::move(name)),
      reports_steps_(reports_steps),
      profile_(job_.request.profile, job_.request.statistics_file, job_.world_size) {
  for (int rank = 0; rank < job_.world_size; ++rank) logs_.emplace_back(launcher_.files(name_), rank);
  result_.seed = job_.seed;
  if (job_.keeps_outputs) result_.rank_outputs.resize(job_.world_size);
}

FollowedRun::~FollowedRun() {
  std::error_code ignored;
  for (const std::string& copy : earlier_copies_) std::filesystem::remove(copy, ignored);
}

JobResult FollowedRun::Launch(bool is_last) {
  const auto take_the_rest = [&] {
    while (TakeNextRecords()) continue;
  };
  JobResult outcome;
  try {
    outcome = launcher_.Launch(job_, name_, is_last, [&] { Watch(); });
  } catch (const MachineFault&) {
    take_the_rest();
    throw;
  }
  if (!outcome.ok) outcome.message = WithLogs(outcome, launcher_.files(name_));
  take_the_rest();
  if (outcome.ok) TakeOutcomes();
  if (cancelled_) throw Cancelled(*cancelled_);
  return outcome;
}

void FollowedRun::Watch() {
  // If the ranks are ahead, this still returns in time to notice a signal or a deadline.
  constexpr double kMostSeconds = 0.25;
  for (const double end = Now() + kMostSeconds; Now() < end && TakeNextRecords();) continue;
  try {
    launcher_.context().throw_if_cancelled();
  } catch (const Cancelled& cancelled) {
    if (!job_.saves_midway || steps_taken_ == 0 || cancelled.is_urgent) throw;
    if (std::exchange(cancelled_, cancelled)) return;
    io::AppendToFile(launcher_.files(name_).stop(), {});
    TANDEM_LOG(TDM_LOG_WARNING, "The run ", cancelled.how, ". It will finish its step, and save to ",
               job_.request.save);
  }
}

bool FollowedRun::TakeNextRecords() {
  while (waiting_.size() < logs_.size()) {
    std::optional<Record> record = logs_[waiting_.size()].Take();
    if (!record) return false;
    waiting_.push_back(std::move(*record));
  }
  std::vector<Record> records = std::exchange(waiting_, {});
  if (!records[0].outcome.holds_variables) {
    TakeStep(records);
    return true;
  }
  variables_ = std::move(records);
  if (job_.keeps_outputs && steps_taken_ == job_.request.steps) result_.variables = Assemble(ShardsOf(variables_));
  if (job_.saves_midway) Save();
  return true;
}

void FollowedRun::TakeStep(const std::vector<Record>& records) {
  Shards shards = ShardsOf(records);
  Event step{.kind = EventKind::kStep, .step = steps_taken_++, .seed = job_.seed, .scalars = Scalars(shards)};
  std::vector<std::vector<Attrs>> events;
  for (const Record& record : records) {
    step.seconds = std::max(step.seconds, record.outcome.step_seconds);
    events.push_back(record.outcome.profile);
  }
  cost_.step_seconds = step.step == 0 ? step.seconds : std::min(cost_.step_seconds, step.seconds);
  profile_.AddStep(events);
  if (job_.records_timeline && (timelines_.empty() || !events[0].empty())) timelines_ = events;
  if (reports_steps_) {
    const std::string& training = records[0].outcome.training;
    if (!training.empty()) launcher_.context().on_event({EventKind::kLog, training + "\n"});
    step.text = StepLine(step);
    launcher_.context().on_event(step);
  }

  const bool is_last = steps_taken_ == job_.request.steps;
  if (job_.keeps_outputs) {
    shards = Copied(shards);
    result_.step_seconds.push_back(step.seconds);
    result_.scalars.push_back(step.scalars);
    for (int rank = 0; rank < job_.world_size; ++rank) result_.rank_outputs[rank].push_back(AsHeld(shards[rank]));
  }
  if (job_.keeps_outputs || is_last) result_.outputs.push_back(Assemble(shards));
  if (is_last) last_outputs_ = shards;
}

void FollowedRun::TakeOutcomes() {
  std::vector<Outcome> outcomes;
  std::map<std::string, int> absences;
  const double fastest = cost_.step_seconds;
  for (int rank = 0; rank < job_.world_size; ++rank) {
    const Outcome& outcome = outcomes.emplace_back(launcher_.Result(name_, rank).outcome);
    result_.peak_rss_bytes = std::max(result_.peak_rss_bytes, outcome.peak_rss_bytes);
    TakeLargest(outcome.cost, cost_);
    for (const std::string& name : std::set(outcome.absent_fetches.begin(), outcome.absent_fetches.end())) {
      if (++absences[name] == job_.world_size) ReadingInput([&] { FailToFetch(name); });
    }
  }
  cost_.step_seconds = fastest;
  if (!last_outputs_.empty()) WriteTensors(job_.request.out, last_outputs_, {});
  profile_.Finish(outcomes);
}

// Weights that are still finite may already be on their way to infinity.
void FollowedRun::CopyEarlierCheckpoint() {
  const std::string& save = job_.request.save;
  for (int rank = 0; rank < (IsPerRank(save) ? job_.world_size : 1); ++rank) {
    const std::filesystem::path path = ForRank(save, rank);
    const std::filesystem::path copy = std::filesystem::path(path).replace_extension(".before.safetensors");
    // A copy that an earlier run has left stays.
    if (!std::filesystem::exists(path) || std::filesystem::exists(copy)) continue;
    io::WriteFile(copy, {io::FileBytes(path).bytes()});
    earlier_copies_.push_back(copy);
  }
}

void FollowedRun::Save() {
  const std::vector<Record> records = std::exchange(variables_, {});
  if (records.empty() || job_.request.save.empty()) return;
  const int64_t steps = job_.resumed_step + steps_taken_;
  for (const Record& record : records) {
    if (record.outcome.diverged.empty()) continue;
    const std::vector<std::string> kept = std::exchange(earlier_copies_, {});
    Fail(Code::kFailedPrecondition, "'", record.outcome.diverged, "' is not finite after step ", steps - 1, ", so ",
         job_.request.save, steps_saved_ == 0 ? " is left as it was" : " keeps its last save",
         kept.empty() ? "" : Str(", and what it had before this run is in ", kept[0]),
         "; --check-nan finds the op where that begins");
  }
  if (steps_saved_ == 0 && steps_taken_ < job_.request.steps && !cancelled_) CopyEarlierCheckpoint();
  WriteTensors(job_.request.save, ShardsOf(records),
               CheckpointMetadata({job_.seed, job_.first_step + steps, records[0].outcome.config}));
  steps_saved_ = steps_taken_;
}

}  // namespace tandem::harness
