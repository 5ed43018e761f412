// `tandem fuzz` and `tandem replay`.
#include "testing/fuzz/fuzz.h"

#include <cmath>

#include "testing/harness/verdict_text.h"
#include "testing/reproduce/folder.h"
#include "testing/static_check/verdict.h"
#include "tools/cli/commands.h"

namespace tandem::cli {

int FuzzCommand(const Arguments& arguments) {
  constexpr double kDefaultSeconds = 10;
  const bool has_budget = arguments.cases > 0 || arguments.seconds > 0;
  const fuzz::Outcome outcome =
      fuzz::Fuzz(arguments.options, {arguments.cases, has_budget ? arguments.seconds : kDefaultSeconds}, ThisProgram());
  const harness::CheckResult& result = outcome.result;
  const bool is_fault = harness::IsFault(result);

  std::string text = is_fault ? harness::VerdictText(result)
                              : Str(ToString(result.verdict), ": ", result.message, "\n  seed ", result.seed, "\n");
  text +=
      Str("  ", outcome.cases, outcome.cases == 1 ? " case" : " cases", " in ", std::round(outcome.seconds * 10) / 10,
          " s, ", std::llround(static_cast<double>(outcome.cases) / outcome.seconds), " a second",
          is_fault ? "; the last one failed\n" : "\n");
  Attrs fired;
  for (const auto& [pass, count] : outcome.fired) {
    fired.set(pass, count);
    text += Str("  ", pass, " fired in ", count, " (", 100 * count / outcome.cases, "%)\n");
  }
  if (outcome.skipped > 0) {
    text += Str("  ", outcome.skipped, " could not run even without the passes. The first: ",
                outcome.first_skip.substr(0, outcome.first_skip.find('\n')), "\n");
  }
  Attrs fields = is_fault
                     ? harness::VerdictFields(result)
                     : Attrs{{"verdict", ToString(result.verdict)}, {"seed", result.seed}, {"message", result.message}};
  fields.set("cases", outcome.cases);
  fields.set("skipped", outcome.skipped);
  fields.set("seconds", outcome.seconds);
  fields.set("fired", fired);
  WriteJson(arguments, fields);
  Print(text);
  return ExitStatus(result.verdict);
}

int ReplayCommand(const Arguments& arguments) {
  // The folder's seed is part of the case.
  unsetenv("SEED");
  harness::LaunchOptions launch = arguments.options;
  if (!arguments.names_device) launch.device.clear();
  const harness::Case subject = reproduce::ReadFolder(arguments.folder, launch);
  const harness::CheckResult result = subject.options.static_only
                                          ? static_check::JudgeStatically(subject, {})
                                          : harness::Session(ThisProgram()).Judge(subject, {.is_full = true});
  WriteJson(arguments, harness::VerdictFields(result));
  Print(harness::VerdictText(result));
  return ExitStatus(result.verdict);
}

}  // namespace tandem::cli
