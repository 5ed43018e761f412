#include "testing/fuzz/fuzz.h"

#include <algorithm>
#include <chrono>
#include <map>

#include "testing/fuzz/generator.h"
#include "testing/harness/compilation.h"
#include "testing/reproduce/investigate.h"

namespace tandem::fuzz {
namespace {

using harness::Case;
using harness::CheckOptions;
using harness::CheckResult;
using harness::Verdict;

constexpr int kDefaultRanks = 2;
// A second step shows what a pass carries over wrongly.
constexpr int64_t kDefaultSteps = 2;

// Deals the prime factors of `ranks` out to the axes.
std::string DrawMesh(Dice& dice, int ranks) {
  constexpr int kAxisOfDraw[] = {0, 0, 0, 1, 1, 2};
  int sizes[] = {1, 1, 1};
  for (int factor = 2; ranks > 1; ++factor) {
    for (; ranks % factor == 0; ranks /= factor) sizes[kAxisOfDraw[dice.Draw(std::size(kAxisOfDraw))]] *= factor;
  }
  return Str("dp=", sizes[0], sizes[1] > 1 ? Str(",tp=", sizes[1]) : "", sizes[2] > 1 ? Str(",pp=", sizes[2]) : "");
}

class Fuzzer {
 public:
  Fuzzer(CheckOptions options, const harness::Caller& caller) : options_(std::move(options)), session_(caller) {
    Require(!options_.passes.empty() || options_.optimize,
            "there is nothing to fuzz; name a pass with --pass, or give -O");
    const bool mutates = !options_.model.empty();
    Require(mutates || (options_.feeds.empty() && options_.load.empty() && options_.micro_batches == 0 &&
                        options_.shards.empty() && options_.cuts.empty() && options_.train.empty() &&
                        options_.optimizer.empty()),
            "the flags for feeds, checkpoints, shardings, pipelines and training need a MODEL to mutate");
    if (options_.steps == 0) options_.steps = kDefaultSteps;
    // A model file may have ranks of its own, and only the zoo's models take up any axis by themselves.
    const bool is_file = mutates && harness::IsModelFile(options_.model);
    harness::Job job = harness::JobOf({options_}, !mutates);
    if (options_.mesh.empty() && job.world_size == 1 && options_.ranks == 0) options_.ranks = kDefaultRanks;
    draws_meshes_ = options_.mesh.empty() && !is_file && options_.shards.empty() && options_.cuts.empty();
    if (draws_meshes_) options_.ranks = std::max(options_.ranks, job.world_size);
    options_.seed = job.seed;
    options_.tolerance.equal_nan = true;
    // A fault in partitioning is not what is looked for, and looking doubles the time.
    options_.unsharded = false;

    dropped_ = harness::SettlePasses(job, /*tests_optimize=*/true).dropped;
    for (const std::string& spec : job.options.passes) {
      const std::string name = harness::SplitSpec(spec).first;
      if (std::ranges::count(outcome_.fired, name, &Count::first) == 0) outcome_.fired.emplace_back(name, 0);
      // Other passes need not treat NaN and the infinities as they were treated.
      non_finite_ &= GetEntry<TdmPass>(TDM_INTERFACE_PASS, name).numerics == TDM_NUMERICS_EXACT;
    }
    settled_ = options_;
    settled_.optimize = false;
    settled_.passes = job.options.passes;
    settled_.base_passes = job.base_passes;
    if (mutates) ModelOn(options_.mesh);
  }

  Outcome Run(const Budget& budget) {
    const auto start = std::chrono::steady_clock::now();
    while ((budget.cases == 0 || outcome_.cases < budget.cases) &&
           (budget.seconds == 0 || outcome_.seconds < budget.seconds)) {
      const std::optional<Case> subject = TryNextCase();
      outcome_.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      if (subject) return Conclude(*subject);
      RequireSomeCaseRan(kMostSkippedAtFirst);
    }
    RequireSomeCaseRan(1);
    return Conclude();
  }

 private:
  using Count = std::pair<std::string, int64_t>;
  static constexpr int64_t kMostSkippedAtFirst = 20;

  void RequireSomeCaseRan(int64_t tries) const {
    Require(outcome_.skipped < outcome_.cases || outcome_.cases < tries,
            "no case can run, even without the passes: ", outcome_.first_skip);
  }

  const Case& ModelOn(const std::string& mesh) {
    if (const auto found = models_.find(mesh); found != models_.end()) return found->second;
    CheckOptions options = options_;
    options.mesh = mesh;
    Case model = reproduce::CaseOf(options);
    Require(!harness::IsWrittenPerRank(model.modules[0]), "cannot mutate ", options.model,
            ", which is written per rank; give a global program, or use `tandem check`");
    return models_.emplace(mesh, std::move(model)).first->second;
  }

  Case Draw(int64_t index) {
    dice_.BeginCase(options_.seed.value_or(0), index);
    Case subject{settled_};
    if (draws_meshes_) subject.options.mesh = DrawMesh(dice_, options_.ranks);
    Sample sample;
    if (options_.model.empty()) {
      const Mesh mesh = harness::MeshOf(subject.options).value_or(Mesh());
      sample = Generate(dice_, mesh, options_.steps, non_finite_);
      subject.options.ranks = static_cast<int>(mesh.ranks.size());
      subject.options.mesh.clear();
    } else {
      subject = ModelOn(subject.options.mesh);
      sample = Mutate(dice_, {subject.modules[0], subject.feeds[0]});
    }
    subject.modules = {sample.module};
    subject.feeds = {sample.feeds};
    return subject;
  }

  // The dice learn from the rarest of the passes that have ever fired.
  void CountFirings(const std::vector<std::string>& changed) {
    const Count* rarest = nullptr;
    for (Count& count : outcome_.fired) {
      count.second += std::ranges::count(changed, count.first) > 0 ? 1 : 0;
      if (count.second > 0 && (rarest == nullptr || count.second < rarest->second)) rarest = &count;
    }
    dice_.EndCase(rarest != nullptr && std::ranges::count(changed, rarest->first) > 0);
  }

  // Gives the case if the run is to end with it.
  std::optional<Case> TryNextCase() {
    try {
      const Case subject = Draw(outcome_.cases++);
      outcome_.result = session_.Judge(subject, {.blame = false});
      CountFirings(outcome_.result.changed_passes);
      const bool is_unavailable = outcome_.result.verdict == Verdict::kUntested && outcome_.result.rule.empty();
      if (harness::IsFault(outcome_.result) || is_unavailable) return subject;
    } catch (const Error& error) {
      TANDEM_LOG(1, "Skipping case ", outcome_.cases - 1, ": ", error.what());
      if (outcome_.skipped++ == 0) outcome_.first_skip = error.what();
    }
    return std::nullopt;
  }

  Outcome Conclude(const Case& last) {
    CheckResult& result = outcome_.result;
    if (harness::IsFault(result)) {
      // A race may not show twice.
      if (CheckResult blamed = session_.Judge(last); harness::IsFault(blamed)) result = std::move(blamed);
      reproduce::Reproduce(last, session_, result);
    }
    return outcome_;
  }

  Outcome Conclude() {
    CheckResult& result =
        outcome_.result = {Verdict::kSame, "no fault was found", options_.seed.value_or(0), false, {}};
    const auto is_idle = [](const Count& count) { return count.second == 0; };
    const auto idle = std::ranges::find_if(outcome_.fired, is_idle);
    if (!dropped_.empty()) {
      result.verdict = Verdict::kUntested;
      result.message = Str("'", dropped_[0], "' had to be dropped to solve a conflict");
    } else if (options_.passes.empty() ? std::ranges::all_of(outcome_.fired, is_idle) : idle != outcome_.fired.end()) {
      result.verdict = Verdict::kUntested;
      result.message = Str(options_.passes.empty() ? "-O" : "'" + idle->first + "'",
                           " changed nothing in any case; try more cases, another mesh, or a MODEL to mutate");
    }
    return outcome_;
  }

  CheckOptions options_;
  // With -O expanded.
  CheckOptions settled_;
  // The passes under test that had to go, to solve a conflict.
  std::vector<std::string> dropped_;
  harness::Session session_;
  bool draws_meshes_;
  bool non_finite_ = true;
  // By mesh.
  std::map<std::string, Case> models_;
  Dice dice_;
  Outcome outcome_;
};

}  // namespace

Outcome Fuzz(const CheckOptions& options, const Budget& budget, const harness::Caller& caller) {
  return Fuzzer(options, caller).Run(budget);
}

}  // namespace tandem::fuzz
