#include "testing/reproduce/investigate.h"

#include <algorithm>
#include <chrono>

#include "testing/harness/compilation.h"
#include "testing/harness/feeds.h"
#include "testing/reproduce/edits.h"
#include "testing/reproduce/folder.h"
#include "testing/reproduce/shrink.h"
#include "testing/static_check/verdict.h"

namespace tandem::reproduce {
namespace {

using harness::CheckOptions;
using harness::CheckResult;
using harness::Job;
using harness::Verdict;

// A startup program's feeds become its inputs' defaults.
void KeepStartupFeeds(const Module& module, const Attrs& feeds) {
  for (const Op input : harness::InputsOf(module.startup())) {
    const Attr fed = feeds.attr(input.get<std::string>("name"));
    if (!fed.is_none()) input.set("default", fed);
  }
}

// What is left of the options once the model and its feeds are in memory.
CheckOptions Remainder(const CheckOptions& options, const Job& job) {
  CheckOptions rest;
  static_cast<harness::LaunchOptions&>(rest) = options;
  rest.mesh.clear();
  rest.wrapper.clear();
  rest.ranks = job.world_size;
  rest.seed = job.seed;
  rest.steps = job.options.steps;
  rest.passes = job.options.passes;
  rest.base_passes = job.base_passes;
  rest.fetches = options.fetches;
  rest.load = options.load;
  rest.check_nan = job.options.check_nan;
  rest.measured = options.measured;
  rest.tolerance = options.tolerance;
  rest.unsharded = options.unsharded;
  rest.schedules = options.schedules;
  rest.static_only = options.static_only;
  rest.shrink_seconds = options.shrink_seconds;
  return rest;
}

// Only as far as the step that went wrong.
CheckOptions UpToFault(CheckOptions options, const CheckResult& result) {
  options.seed = result.seed;
  if (result.blame && result.blame->step >= 0) options.steps = result.blame->step + 1;
  if (options.static_only) options.steps = 1;
  return options;
}

std::optional<Shrunk> ShrinkAlike(Case subject, harness::Session& session, const CheckResult& result) {
  constexpr double kLeastTimeout = 5;
  CheckOptions& options = subject.options;
  // A smaller program is another program, which may well give NaN on both sides.
  options.tolerance.equal_nan = true;
  options.unsharded = result.blame && result.blame->pass == "partition";
  options.timeout = std::min(options.timeout, std::max(options.shrink_seconds, kLeastTimeout));
  // No value is to blame if the side with the passes could not run, unless its communication does not match.
  const auto kind = [](const CheckResult& r) {
    return std::pair(r.verdict, r.verdict == Verdict::kFailed && r.blame && !r.blame->op.empty());
  };
  const auto fails = [&](const Case& smaller) {
    return kind(session.Judge(smaller, {.blame = false})) == kind(result);
  };
  return Shrink(subject, fails, options.shrink_seconds);
}

void WriteFolders(const Case& subject, const std::vector<Module>& against, harness::Session* session,
                  CheckResult& result) {
  harness::WorkFolder folder;
  WriteFolder(folder.path(), subject, result, against);
  folder.Keep();
  harness::Reproduction& reproduction = result.reproduction.emplace();
  reproduction.folder = folder.path();
  reproduction.ops = CountOps(subject);
  if (session == nullptr || subject.options.shrink_seconds == 0) return;

  const std::optional<Shrunk> shrunk = ShrinkAlike(subject, *session, result);
  if (!shrunk) {
    result.notes.emplace_back("The case was not shrunk, as the fault did not show again with NaN taken to equal NaN.");
    return;
  }
  if (shrunk->is_cut_short) result.notes.emplace_back("Shrinking ran out of time; give it more with --shrink SECONDS.");
  Case smallest = shrunk->smallest;
  smallest.options.timeout = subject.options.timeout;
  const std::string path = folder.path() + "/smallest";
  WriteFolder(path, smallest, session->Judge(shrunk->smallest));
  reproduction.smallest = path;
  reproduction.smallest_ops = CountOps(smallest);
  reproduction.smallest_ranks = smallest.options.ranks;
}

// The verdict stands, whatever happens here.
void NoteFailureOf(const std::function<void()>& work, CheckResult& result) {
  try {
    work();
  } catch (const Error& error) {
    result.notes.push_back(
        Str("The ", result.reproduction ? "smallest " : "", "case could not be written: ", error.what()));
  }
}

}  // namespace

Case CaseOf(const CheckOptions& options, const harness::Model& own) {
  Job job = harness::JobOf({options}, own.build != nullptr);
  harness::SettlePasses(job, /*tests_optimize=*/true);
  Case subject{Remainder(options, job)};
  for (int rank = 0; rank < job.world_size; ++rank) {
    const harness::LoadedModel model = harness::LoadModel(job, rank, own);
    const harness::Feeds feeds(job, rank, model);
    KeepStartupFeeds(model.module, feeds.ForStartup());
    subject.modules.push_back(model.module);
    subject.feeds.emplace_back();
    for (int64_t step = 0; step < job.options.steps; ++step) subject.feeds.back().push_back(feeds.ForStep(step));
    if (rank == 0 && !harness::IsWrittenPerRank(model.module)) break;
  }
  return subject;
}

void Reproduce(const Case& subject, harness::Session& session, CheckResult& result) {
  Case seeded = subject;
  seeded.options.seed = result.seed;
  NoteFailureOf([&] { WriteFolders(seeded, {}, &session, result); }, result);
}

CheckResult Investigate(const CheckOptions& options, const harness::Caller& caller, const harness::Model& own) {
  Require(options.shrink_seconds >= 0, "the seconds for shrinking cannot be negative");
  const auto start = std::chrono::steady_clock::now();
  CheckResult result = options.static_only ? static_check::JudgeStatically({options}, own) : Check(options, caller);
  if (!harness::IsFault(result) || result.verdict == options.expect) return result;
  if (options.align || !options.on_arguments.empty()) {
    result.notes.emplace_back("No folder replays this, as the test's own code sets the two sides apart.");
    return result;
  }
  // Each try would wait for the deadline again.
  const bool hung = result.verdict == Verdict::kFailed &&
                    std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() >= options.timeout;
  const auto write = [&] {
    CheckOptions failing = UpToFault(options, result);
    const Case subject = CaseOf(failing, own);
    if (!options.against.empty()) {
      failing.model = options.against;
      return WriteFolders(subject, CaseOf(failing).modules, nullptr, result);
    }
    if (hung || options.static_only || !options.wrapper.empty()) return WriteFolders(subject, {}, nullptr, result);
    harness::Session session(caller);
    WriteFolders(subject, {}, &session, result);
  };
  NoteFailureOf(write, result);
  return result;
}

}  // namespace tandem::reproduce
