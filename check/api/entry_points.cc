#include "check/api/check.h"
#include "check/fuzz/fuzz.h"
#include "check/launch/request_files.h"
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
  RequireDistinctFiles(request);
  Launcher launcher(context, request);
  return WithText(CheckCase({WithPipesCopied(request, launcher.folder())}, launcher, Depth::kReproduction));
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
  auto [result, failing] = fuzz::FuzzPasses(WithPipesCopied(request, launcher.folder()), context.cluster, check);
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

}  // namespace tandem::harness
