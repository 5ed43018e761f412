#include "check/api/check.h"
#include "check/fuzz/fuzz.h"
#include "check/launch/run_files.h"
#include "check/model/compilation.h"
#include "check/report/report.h"
#include "check/report/verdict_text.h"
#include "check/reproduce/folder.h"
#include "check/reproduce/reproduce.h"

namespace tandem::harness {
namespace {

CheckResult WithText(CheckResult result) {
  result.text = VerdictText(result);
  return result;
}

}  // namespace

CheckResult RunCheck(const Request& request, const Context& context) {
  if (const std::string& path = request.report; !path.empty()) {
    // The ending keeps a slip of the hand from overwriting a model or a tensor file.
    Require(path.ends_with(".html") || path.ends_with(".htm"), "a report's name must end in .html, unlike ", path);
    io::RequireWritable(path);
  }
  Launcher launcher(context, request);
  return WithText(CheckCase({request}, launcher, Depth::kReproduction));
}

void WriteReport(const Request& request, const CheckResult& result) {
  if (!request.report.empty()) io::WriteFile(request.report, {report::HtmlReport(request, result)});
}

CheckResult RunFuzz(const Request& request, const Context& context) {
  const bool writes_files = !(request.out + request.save + request.profile + request.report).empty();
  Require(!writes_files && !request.static_only && request.against.empty() && request.asserts.empty(),
          "fuzzing takes none of `static_only`, `against`, `asserts`, `report`, `out`, `save` and `profile`");
  Launcher launcher(context, request);
  const CaseChecker check = [&](const Case& checked, bool blames) {
    return CheckCase(checked, launcher, blames ? Depth::kBlame : Depth::kVerdict);
  };
  auto [result, failing] = fuzz::FuzzPasses(request, context.cluster, check);
  if (!failing || !IsFault(result)) return WithText(result);
  // A race may not show twice, and then the result without blame stands.
  if (CheckResult again = CheckCase(*failing, launcher, Depth::kReproduction); IsFault(again)) {
    again.fuzz = result.fuzz;
    return WithText(again);
  }
  Job job = ResolveJob(*failing, false, context.cluster);
  job.request.threads = request.threads;
  reproduce::Reproduce(job, launcher, check, result);
  return WithText(result);
}

CheckResult RunReplay(const std::string& folder, const LaunchOptions& options, const Context& context) {
  Launcher launcher(context, options);
  return WithText(CheckCase(reproduce::ReadFolder(folder, options), launcher, Depth::kCosts));
}

RunResult RunModel(const RunOptions& options, const Context& context, bool all_tensors) {
  constexpr const char* kName = "run";
  Launcher launcher(context, options);
  Job job = ResolveJob({{options}}, context.workers.has_model, context.cluster);
  if (job.request.steps == 0) job.request.steps = 1;
  job.keeps_variables = all_tensors || !options.save.empty();
  RequireRunFilesWritable(job);
  // Passes cannot be settled for a device that is absent, which the launch then reports.
  if (job.placement.shortage.empty()) {
    for (const std::string& notice : SettlePasses(job, /*tests_optimize=*/false).notices)
      TANDEM_LOG(TDM_LOG_WARNING, notice);
  }
  JobResult outcome = launcher.Launch(job, kName, /*is_last=*/true);
  outcome.message = WithLogs(outcome, launcher.files(kName));
  if (!outcome.ok) return {outcome, job.seed};
  try {
    return CollectRun(job, launcher.files(kName), all_tensors);
  } catch (const BadInput&) {
    throw;
  } catch (const Error& error) {
    return {{.ok = false, .message = error.what(), .code = error.code()}, job.seed};
  }
}

}  // namespace tandem::harness
