#include "check/fuzz/fuzz.h"

#include <algorithm>
#include <map>

#include "check/fuzz/generator.h"
#include "check/launch/launcher.h"
#include "check/launch/process.h"
#include "check/model/compilation.h"

namespace tandem::harness::fuzz {
namespace {

// A model file that names no ranks gets the fewest. Any other case gets a number in this range.
constexpr int kFewestRanks = 2;
constexpr int kMostRanks = 4;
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
  Fuzzer(Request options, const Cluster* cluster, const CaseChecker& check)
      : options_(std::move(options)), cluster_(cluster), check_(check) {
    Require(options_.fuzz_cases >= 0 && options_.fuzz_seconds >= 0,
            "the cases and seconds of fuzzing cannot be negative");
    Require(!options_.passes.empty() || options_.optimize,
            "there is nothing to fuzz; name a pass with --pass, or give -O");
    Require(mutates() || (options_.feeds.empty() && options_.load.empty() && options_.micro_batches == 0 &&
                          options_.shards.empty() && options_.cuts.empty() && options_.train.empty() &&
                          options_.optimizer.empty()),
            "the flags for feeds, checkpoints, shardings, pipelines and training need a MODEL to mutate");
    if (options_.steps == 0) options_.steps = kDefaultSteps;
    // A model file may have ranks of its own, and only the zoo's models take up any axis by themselves.
    const bool is_file = mutates() && IsStoredModel(options_);
    Job job = ResolveJob({options_}, !mutates(), cluster);
    draws_ranks_ = options_.mesh.empty() && job.world_size == 1 && options_.ranks == 0;
    if (draws_ranks_) options_.ranks = kFewestRanks;
    // There may be too few GPUs for more.
    draws_ranks_ = draws_ranks_ && job.placement.device_indices.empty();
    draws_meshes_ = options_.mesh.empty() && !is_file && options_.shards.empty() && options_.cuts.empty();
    if (draws_meshes_) options_.ranks = std::max(options_.ranks, job.world_size);
    options_.seed = job.seed;
    options_.tolerance.equal_nan = true;
    // A fault in partitioning is not what is looked for, and looking doubles the time.
    options_.unsharded = false;

    dropped_ = SettlePasses(job, /*tests_optimize=*/true).dropped;
    for (const std::string& spec : job.request.passes) {
      const std::string name = SplitSpec(spec).first;
      if (std::ranges::count(fired_, name, &Count::first) == 0) fired_.emplace_back(name, 0);
      // Other passes need not treat NaN and the infinities as they were treated.
      non_finite_ &= (options_.numerics.empty() || options_.numerics == "exact") &&
                     GetEntry<TdmPass>(TDM_INTERFACE_PASS, name).numerics == TDM_NUMERICS_EXACT;
    }
    settled_ = options_;
    settled_.optimize = false;
    settled_.passes = job.request.passes;
    settled_.base_passes = job.request.base_passes;
    if (mutates()) ModelOn(options_.mesh);
  }

  FuzzOutcome Run() {
    constexpr double kDefaultSeconds = 10;
    const int64_t most_cases = options_.fuzz_cases;
    const double most_seconds = most_cases > 0 || options_.fuzz_seconds > 0 ? options_.fuzz_seconds : kDefaultSeconds;
    FuzzOutcome outcome;
    for (const double start = Now(); !outcome.failing && (most_cases == 0 || summary_.cases < most_cases) &&
                                     (most_seconds == 0 || summary_.seconds < most_seconds);) {
      outcome = TryNextCase();
      summary_.seconds = Now() - start;
      RequireSomeCaseRan(kMostSkippedAtFirst);
    }
    RequireSomeCaseRan(1);
    if (!outcome.failing) outcome.result = VerdictWithoutFault();
    for (const auto& [pass, count] : fired_) summary_.fired.set(pass, count);
    outcome.result.fuzz = summary_;
    return outcome;
  }

 private:
  using Count = std::pair<std::string, int64_t>;
  static constexpr int64_t kMostSkippedAtFirst = 20;

  bool mutates() const { return !options_.model.empty() || !options_.modules.empty(); }

  void RequireSomeCaseRan(int64_t tries) const {
    Require(summary_.skipped < summary_.cases || summary_.cases < tries,
            "no case can run, even without the passes: ", summary_.first_skip);
  }

  const Case& ModelOn(const std::string& mesh) {
    if (const auto found = models_.find(mesh); found != models_.end()) return found->second;
    Request options = settled_;
    options.mesh = mesh;
    if (!mesh.empty()) options.ranks = 0;
    Job job = ResolveJob({options}, false, cluster_);
    job.draws_feeds = true;
    Case model = LoadCase(job, [&](int rank) { return LoadModel(job, rank); });
    Require(!IsWrittenPerRank(model.modules[0]), "cannot mutate ", options.model,
            ", which is written per rank; give a global program, or use `tandem check`");
    return models_.emplace(mesh, std::move(model)).first->second;
  }

  Case Draw(int64_t index) {
    dice_.BeginCase(options_.seed.value_or(0), index);
    Case checked{settled_};
    const int ranks = options_.ranks + (draws_ranks_ && draws_meshes_ ? dice_.Draw(kMostRanks - kFewestRanks + 1) : 0);
    if (draws_meshes_) checked.options.mesh = DrawMesh(dice_, ranks);
    Sample sample;
    if (!mutates()) {
      if (draws_meshes_) checked.options.ranks = ranks;
      const Mesh mesh = MeshOf(checked.options).value_or(Mesh());
      sample = Generate(dice_, mesh, options_.steps, non_finite_);
      checked.options.ranks = static_cast<int>(mesh.ranks.size());
      checked.options.mesh.clear();
    } else {
      checked = ModelOn(checked.options.mesh);
      sample = Mutate(dice_, {checked.modules[0], checked.feeds[0]});
    }
    checked.modules = {sample.module};
    checked.feeds = {sample.feeds};
    return checked;
  }

  // The dice learn from the rarest of the passes that have ever fired.
  void CountFirings(const std::vector<std::string>& changed) {
    const Count* rarest = nullptr;
    for (Count& count : fired_) {
      count.second += std::ranges::count(changed, count.first) > 0 ? 1 : 0;
      if (count.second > 0 && (rarest == nullptr || count.second < rarest->second)) rarest = &count;
    }
    dice_.EndCase(rarest != nullptr && std::ranges::count(changed, rarest->first) > 0);
  }

  // The outcome has the case if the run is to end with it.
  FuzzOutcome TryNextCase() {
    try {
      const Case drawn = Draw(summary_.cases++);
      const CheckResult result = check_(drawn, /*blames=*/false);
      CountFirings(result.changed_passes);
      const bool is_unavailable = result.verdict == Verdict::kUntested && result.rule.empty();
      if (IsFault(result) || is_unavailable) return {result, drawn};
    } catch (const MachineFault&) {
      throw;
    } catch (const io::DiskFull&) {
      throw;
    } catch (const Error& error) {
      TANDEM_LOG(1, "Skipping case ", summary_.cases - 1, ": ", error.what());
      if (summary_.skipped++ == 0) summary_.first_skip = error.what();
    }
    return {};
  }

  CheckResult VerdictWithoutFault() const {
    const int64_t seed = options_.seed.value_or(0);
    if (!dropped_.empty())
      return {Verdict::kUntested, Str("'", dropped_[0], "' had to be dropped to solve a conflict"), seed};
    const auto is_idle = [](const Count& count) { return count.second == 0; };
    const auto idle = std::ranges::find_if(fired_, is_idle);
    if (options_.passes.empty() ? !std::ranges::all_of(fired_, is_idle) : idle == fired_.end()) {
      return {Verdict::kSame, "no fault was found", seed};
    }
    return {Verdict::kUntested,
            Str(options_.passes.empty() ? "-O" : "'" + idle->first + "'",
                " changed nothing in any case; try more cases, another mesh, or a MODEL to mutate"),
            seed};
  }

  Request options_;
  const Cluster* cluster_;
  const CaseChecker& check_;
  // The same options, with -O expanded.
  Request settled_;
  // The passes under test that had to go, to solve a conflict.
  std::vector<std::string> dropped_;
  bool draws_ranks_;
  bool draws_meshes_;
  bool non_finite_ = true;
  // The model to mutate, by mesh.
  std::map<std::string, Case> models_;
  Dice dice_;
  FuzzSummary summary_;
  // For each pass under test, the number of cases in which it changed something.
  std::vector<Count> fired_;
};

}  // namespace

FuzzOutcome FuzzPasses(const Request& request, const Cluster* cluster, const CaseChecker& check) {
  return Fuzzer(request, cluster, check).Run();
}

}  // namespace tandem::harness::fuzz
