#include "check/compare/compare.h"

#include <algorithm>

#include "check/compare/comparison.h"
#include "check/compare/partners.h"
#include "check/report/canonical_text.h"
#include "check/report/ir_text.h"
#include "check/static/fingerprint.h"

namespace tandem::harness::compare {
namespace {

using static_check::Fingerprint;

Keys CommonGradients(Comparison& comparison) {
  const Keys reference = comparison.peers.Union(comparison.reference.GradientNames());
  Keys common = comparison.peers.Union(comparison.tested.GradientNames());
  const bool is_one_model = IsOneModel(comparison.job.request);
  std::erase_if(common, [&](const std::string& name) {
    return !reference.contains(name) || (name.starts_with('%') && !is_one_model);
  });
  return common;
}

// Programs that are written per rank need not all have a fetch, but one of them must.
void RequireFetchesExist(Comparison& comparison) {
  const std::vector<std::string>& fetches = comparison.reference.job().request.fetches;
  if (fetches.empty()) return;
  const Keys outputs = comparison.peers.Union(KeysOf(ResultsOf(comparison.reference.module().main())));
  for (const std::string& name : fetches) {
    if (!outputs.contains(name)) ReadingInput([&] { FailToFetch(name); });
  }
}

std::string ListOfVariables(const Keys& keys) {
  constexpr size_t kMostNames = 4;
  std::string text;
  for (size_t count = 0; const std::string& key : keys) {
    if (count == kMostNames) return Str(text, " and ", keys.size() - kMostNames, " more");
    text += Str(count++ == 0 ? "'" : ", '", NameOf(key), "'");
  }
  return text;
}

// For two sides that are one model, and so share their variables by name.
void ShareByName(Comparison& comparison) {
  Peers& peers = comparison.peers;
  comparison.reference_variables = peers.Union(KeysOf(comparison.reference_state));
  Keys shared;
  for (const auto& [key, shard] : comparison.tested_state) {
    const Value variable = comparison.reference.declared().FindVariable(NameOf(key));
    // A pass may keep a variable in fewer bits, and it then holds other numbers.
    const bool is_narrowed = variable && variable.dtype() != shard.tensor.dtype();
    if (comparison.reference_variables.contains(key) && !is_narrowed) shared.insert(key);
  }
  comparison.bounds.ShareVariables(comparison.shared_variables = peers.Union(shared));
}

// Compares what has a partner in another tool's rewrite. What has none is named first, whatever the verdict.
std::optional<Fault> CompareWithRewrite(Comparison& comparison) {
  const Partners partners = MatchVariables(comparison);
  comparison.reference_variables = comparison.peers.Union(KeysOf(comparison.reference_state));
  comparison.bounds.ShareVariables(comparison.shared_variables = partners.matched);
  const bool all_match = partners.reference_only.empty() && partners.tested_only.empty();
  // A variable of the rewrite's own could be a copy of a weight, unless it is a single number or starts as zeros.
  const bool may_have_copy = comparison.peers.Any(std::ranges::any_of(comparison.tested_state, [&](const auto& entry) {
    const auto& [key, shard] = entry;
    return !partners.matched.contains(key) && ElementCount(shard.global_shape) > 2 && Norm(shard.tensor) > 0;
  }));
  const bool trains = comparison.peers.Any(!comparison.reference.AssignedVariables().empty());
  const bool may_vary = trains || comparison.HoldsForAnyWeights();
  comparison.varies_state = may_vary && partners.reference_only.empty() && !partners.has_clash && !may_have_copy;
  if (!comparison.varies_state && !comparison.reference_variables.empty() && comparison.job.explores) {
    comparison.summary.result.not_covered.push_back(
        Str("other values of the variables, since ",
            may_vary ? "the two models' variables differ" : "they never change and a rewrite may have folded them"));
  }
  std::string unmatched;
  if (!partners.reference_only.empty()) {
    for (const Keys* keys : {&partners.reference_only, &partners.tested_only}) {
      for (const std::string& key : *keys) comparison.unmatched.insert({key, NameOf(key) + ".grad"});
    }
    unmatched =
        Str("the model's ", ListOfVariables(partners.reference_only), " can be matched with no variable of the other");
    comparison.findings.MarkUntested(Str(unmatched, ", so only one step was compared, without them; that step agrees"));
  } else if (!all_match) {
    comparison.findings.Note(
        Str("Only the other model has ", ListOfVariables(partners.tested_only), ", which could not be compared."));
  }
  std::optional<Fault> fault = CompareInLockstep(comparison);
  if (fault && !unmatched.empty()) fault->message.insert(0, unmatched + "; of the rest,\n  ");
  return fault;
}

// Whether the two models are the same but for their names and source locations.
bool AreIdentical(Comparison& comparison) {
  const auto text = [](const Side& side) { return CanonicalText(WithoutBulk(side.source())); };
  // An importer may lower a fused op to the very ops that it replaced. That rewrite has been tested, and is right.
  const auto source_ops = [](const Side& side) { return side.source().attr("source_ops"); };
  return comparison.findings.IsBitExact() &&
         !comparison.peers.Any(text(comparison.reference) != text(comparison.tested) ||
                               source_ops(comparison.reference) != source_ops(comparison.tested));
}

// Says what the tested side has done that is a difference whatever its size, or that it would have to declare.
std::string HintsOnFault(Comparison& comparison) {
  Peers& peers = comparison.peers;
  const Module reference = WithRegionsInlined(comparison.reference.declared());
  const Module tested = WithRegionsInlined(comparison.tested.declared());
  const auto random_keys = [&](const Module& module) {
    Keys keys;
    for (const Op op : module.main().ops()) {
      if (op.attr("key").kind() == Attr::Kind::kInt) keys.insert(Str(op.get<int64_t>("key")));
    }
    return peers.Union(keys);
  };
  const auto is_narrow = [&](const Module& module) { return peers.Any(IsNarrow(NarrowestFloat(module.main()))); };
  const Claim& claim = comparison.bounds.claim();
  const Keys reference_keys = random_keys(reference);
  std::string hints;
  if (reference_keys != random_keys(tested) && claim.approximation == 0) {
    hints += "\n  The tested side draws other random numbers, which is a difference even if they are as good.";
  }
  if (!comparison.bounds.lowers_precision() && claim.approximation == 0 && is_narrow(tested) && !is_narrow(reference)) {
    hints += "\n  The tested side uses 16-bit floats. If that is meant, say so with --numerics lowers-precision.";
  }
  return hints;
}

// Whether the unsharded program means the same as the sharded one, and there is room for it.
bool SuitsUnsharded(Comparison& comparison) {
  const bool takes_addends = std::ranges::any_of(InputsOf(comparison.tested.source().main()), [](Op input) {
    return !input.result().get<Sharding>("shard", {}).partial.empty();
  });
  if (!comparison.tested.is_partitioned()) return false;
  std::string fingerprint;
  for (const auto& [name, feed] : comparison.tested.feeds()) {
    fingerprint += Str(name, std::hash<std::string_view>()(io::BytesOf(feed.tensor)));
  }
  const std::vector<std::string> all = comparison.peers.Gather(fingerprint);
  if (takes_addends || std::ranges::count(all, all[0]) < std::ssize(all)) {
    comparison.findings.Note(
        "The verdict does without an unsharded run, as the ranks are not all fed the whole batch.");
    return false;
  }
  comparison.tested_state = comparison.tested.Start();
  comparison.tested.Step(comparison.tested_state);
  // Rank 0 gets every rank's temporaries, and the whole state before and after.
  int64_t bytes = 4 * BytesOf(comparison.tested_state) + 2 * comparison.tested.temporary_bytes();
  for (const Value variable : comparison.reference.source().variables()) bytes += 2 * variable.type().bytes();
  return comparison.bounds.Fits(bytes, "an unsharded run");
}

std::optional<Fault> ComparePasses(Comparison& comparison, const Aligner& align) {
  const Request& request = comparison.job.request;
  comparison.reference.Prepare(0);
  RequireFetchesExist(comparison);
  comparison.reference_state = comparison.reference.Start();
  if (auto fault = comparison.Prepare(0)) return fault;
  comparison.tested_state = comparison.tested.Start();
  const bool is_one_model = IsOneModel(request);
  if (!is_one_model || align) comparison.bounds.Allow({Numerics::kReassociates});
  // Loading drops much of the startup program, and with it whatever a pass did there.
  if (is_one_model && !comparison.tested.job().request.load.empty() && !comparison.tested.changing_passes().empty() &&
      !comparison.peers.Any(Fingerprint(comparison.reference.module()) != Fingerprint(comparison.tested.module()))) {
    comparison.findings.MarkUntested(
        "the passes changed only how variables start, which the checkpoint replaces; check without loading");
  }
  if (!request.measured || align) return CompareTrajectories(comparison, align);
  if (!request.against.empty()) return CompareWithRewrite(comparison);
  if (!is_one_model) {
    const Partners partners = MatchVariables(comparison);
    if (partners.has_clash || !partners.reference_only.empty() || !partners.tested_only.empty()) {
      comparison.findings.Note("The two sides' variables differ, so only their outputs are compared.");
      return CompareTrajectories(comparison, align);
    }
  }
  ShareByName(comparison);
  return CompareInLockstep(comparison);
}

std::optional<Fault> CompareSharding(Comparison& comparison) {
  comparison.bounds.Allow({Numerics::kReassociates});
  if (auto fault = comparison.tested.Prepare(0)) return fault;
  if (!SuitsUnsharded(comparison)) {
    comparison.findings.MarkUntested(
        "no pass is named, and there is no unsharded run to compare with; name a pass with --pass");
    return std::nullopt;
  }
  comparison.reference.Prepare(0);
  comparison.reference_state = comparison.reference.Start();
  ShareByName(comparison);
  return CompareInLockstep(comparison);
}

}  // namespace

std::optional<Fault> Comparison::Prepare(int64_t step) {
  reference.Prepare(step);
  std::optional<Fault> fault = tested.Prepare(step);
  // The reference side's untapped program may not be compiled yet. Compiling it throws if it has the fault too.
  if (fault) reference.module();
  bounds.Allow(tested.claim());
  return fault;
}

bool Comparison::HoldsForAnyWeights() {
  return job.request.against.empty() || !peers.Any(!tested.source().get("holds_for_any_weights", false));
}

std::optional<Fault> Comparison::StepTested(const Tensors& variables, Tensors& results) {
  results = tested.Step(variables);
  for (int schedule = 1; schedule < job.request.schedules; ++schedule) {
    if (auto fault = findings.CompareSchedules(results, tested.Step(variables), schedule)) return fault;
  }
  return std::nullopt;
}

Record CompareSides(const Job& job, LoadedModel reference_model, LoadedModel tested_model, const Aligner& align,
                    const Executor& executor, WorkerLink& link, const std::function<void(const std::string&)>& print) {
  const bool is_of_sharding = job.task == Task::kCompareSharding;
  Job reference_job = job;
  reference_job.request.passes.clear();
  Job tested_job = job;
  if (job.request.on_steps > 0) tested_job.request.steps = job.request.on_steps;
  Peers peers(executor, job, link);
  if (!job.request.against.empty() && job.request.measured)
    MarkShards(reference_model.module, tested_model.module, peers);
  Findings findings(peers, job);
  ErrorBounds bounds(peers, findings, job);
  Side reference(peers, is_of_sharding ? Role::kUnsharded : Role::kReference, reference_job, reference_model, nullptr);
  Side tested(peers, is_of_sharding ? Role::kSharded : Role::kTested, tested_job, tested_model, print);
  Comparison comparison{job, peers, findings, bounds, reference, tested};
  if (job.request.measured && (!align || is_of_sharding)) comparison.gradients = CommonGradients(comparison);
  reference.Tap(comparison.gradients);
  tested.Tap(comparison.gradients);

  std::optional<Fault> fault = is_of_sharding ? CompareSharding(comparison) : ComparePasses(comparison, align);
  const bool is_measured_rewrite = job.request.measured && !is_of_sharding;
  if (fault && fault->verdict == Verdict::kDifferent && is_measured_rewrite) fault->message += HintsOnFault(comparison);
  if (!fault && is_measured_rewrite && !job.request.against.empty() && job.request.passes.empty() &&
      AreIdentical(comparison)) {
    findings.MarkUntested("the two programs are identical, so there is no rewrite to test");
  }
  CheckResult result = findings.Conclude(fault, job.request.steps);
  result.rule = !job.request.measured ? "fixed" : bounds.is_exact() ? "exact" : "measured";
  if (!job.request.report.empty() && reference.step() >= 0) {
    const int shown = fault ? std::max(0, fault->blame.rank) : 0;
    const auto outline = [&](Side& side, int rank) {
      const Module& module = side.module();
      return peers.Gather(peers.rank() == rank ? Outline(module) : "")[rank];
    };
    result.ir_before = outline(reference, is_of_sharding ? 0 : shown);
    result.ir_after = outline(tested, shown);
  }
  ComparisonResult& summary = comparison.summary;
  result.covered = summary.result.covered;
  result.not_covered = summary.result.not_covered;
  result.one_sided = summary.result.one_sided;
  summary.result = result;
  summary.changing = {tested.changing_passes().begin(), tested.changing_passes().end()};
  summary.inexact = {tested.inexact_passes().begin(), tested.inexact_passes().end()};
  const Module& source = reference_model.module;
  summary.is_sharded = !peers.Any(IsWrittenPerRank(source)) && (peers.size() > 1 || source.has("pipeline"));
  return {{.comparison = peers.rank() == 0 ? std::optional(summary) : std::nullopt}, comparison.exported};
}

}  // namespace tandem::harness::compare
