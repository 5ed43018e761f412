#include "testing/static_check/verdict.h"

#include "absl/strings/str_join.h"
#include "testing/harness/compilation.h"
#include "testing/harness/feeds.h"
#include "testing/static_check/static_check.h"

namespace tandem::static_check {
namespace {

using harness::Job;
using harness::Verdict;

Result CheckJob(const Job& job, const harness::Model& own) {
  const harness::LoadedModel first = harness::ModelOfJob(job, 0, own);
  const bool is_global = !harness::IsWrittenPerRank(first.module);
  // Only their shapes are used.
  Attrs feeds = harness::Feeds(job, 0, first).ForStep(0);
  const auto module = [&](int rank) {
    if (is_global || rank == 0) return first.module;
    const harness::LoadedModel model = harness::ModelOfJob(job, rank, own);
    feeds = harness::Feeds(job, rank, model).ForStep(0);
    return model.module;
  };
  const auto options = [&](int rank, const Module& loaded) { return CompileOptionsFor(job, rank, loaded, feeds); };
  return CheckCommunication({job.world_size, is_global, module, options, job.options.timeout, /*show_output=*/true});
}

}  // namespace

harness::CheckResult JudgeStatically(const harness::Case& subject, const harness::Model& own) {
  const harness::CheckOptions& options = subject.options;
  for (const auto& [flag, value] : {std::pair("--against", options.against),
                                    {"--out", options.out},
                                    {"--save", options.save},
                                    {"--profile", options.profile}}) {
    Require(value.empty(), "--static runs nothing, so it cannot be used with ", flag);
  }
  Require(options.asserts.empty(), "--static runs nothing, so it has no costs to assert on");
  Job job = harness::JobOf(subject, own.build != nullptr);
  const harness::Pipeline pipeline = harness::SettlePasses(job, /*tests_optimize=*/true);
  const auto [findings, changing_passes] = CheckJob(job, own);

  harness::CheckResult result;
  result.seed = job.seed;
  result.rule = "static";
  result.notes = pipeline.notices;
  if (const std::optional<Fault>& fault = findings.fault) {
    Require(!fault->pass.empty() && !harness::RefusesOption(fault->message), fault->message);
    result.verdict = Verdict::kFailed;
    result.message = fault->message;
    result.blame = {fault->pass, fault->op, fault->tensor, fault->rank};
    return result;
  }
  std::vector<std::string> idle = pipeline.dropped;
  for (int i = 0; i < std::ssize(job.options.passes); ++i) {
    const std::string name = harness::SplitSpec(job.options.passes[i]).first;
    if (changing_passes.contains(i)) {
      result.changed_passes.push_back(name);
    } else if (!options.passes.empty() || changing_passes.empty()) {
      idle.push_back(name);
    }
  }
  result.verdict = Verdict::kUntested;
  if (!findings.undecided.empty()) {
    result.message = "an outside op meets another kind of op, which only a run can judge: " + findings.undecided;
  } else if (!idle.empty()) {
    result.message =
        Str("'", absl::StrJoin(idle, "' and '"), "' changed nothing on any rank; try a model or mesh where it applies");
  } else {
    result.verdict = Verdict::kSame;
    result.message = Str("the ", findings.calls, " communication ops of ", job.world_size,
                         job.world_size == 1 ? " rank" : " ranks", " match; nothing was run, so no value was compared");
  }
  return result;
}

}  // namespace tandem::static_check
