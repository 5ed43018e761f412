// `tandem run` and `tandem check`.
#include <algorithm>

#include "io/file.h"
#include "io/tensor_file.h"
#include "testing/harness/harness.h"
#include "testing/harness/report/report.h"
#include "testing/harness/verdict_text.h"
#include "testing/reproduce/investigate.h"
#include "tools/cli/commands.h"

namespace tandem::cli {
namespace {

std::string Spell(const Tensor& tensor, int64_t position) {
  if (IsFloat(tensor.dtype())) return Str(tensor.at(position));
  const long double number = io::ExactAt(tensor, position);
  return number < 0 ? std::to_string(static_cast<int64_t>(number)) : std::to_string(static_cast<uint64_t>(number));
}

std::string Summarise(const Tensor& tensor) {
  constexpr int64_t kMostShown = 8;
  std::string text = Str(tensor.type(), " =");
  for (int64_t i = 0; i < std::min(tensor.elements(), kMostShown); ++i) text += " " + Spell(tensor, i);
  return tensor.elements() > kMostShown ? text + " ..." : text;
}

void PrintRun(const harness::RunResult& result) {
  constexpr size_t kMostLines = 20;
  const size_t steps = result.step_seconds.size();
  const size_t stride = (steps + kMostLines - 1) / kMostLines;
  std::string text = Str("seed ", result.seed, "\n");
  for (size_t step = 0; step < steps; ++step) {
    if (step % stride != 0 && step + 1 != steps) continue;
    text += Str("step ", step, ": ");
    for (const auto& [name, value] : result.scalars[step]) {
      text += Str(name, " = ", value.kind() == Attr::Kind::kInt ? Str(value.AsInt()) : Str(value.AsFloat()), ", ");
    }
    text += Str(static_cast<double>(static_cast<int64_t>(result.step_seconds[step] * 1e5)) / 100, " ms\n");
  }
  for (const auto& [name, tensor] : result.outputs.back()) {
    if (tensor.AsTensor().elements() != 1) text += Str(name, ": ", Summarise(tensor.AsTensor()), "\n");
  }
  Print(text);
}

// The ending keeps a slip of the hand from overwriting a model or a tensor file.
void RequireReportWritable(const Arguments& arguments) {
  const std::string& path = arguments.options.report;
  if (path.empty()) return;
  Require(path.ends_with(".html") || path.ends_with(".htm"), "a report's name must end in .html, unlike ", path);
  Require(path != arguments.json, "--report and --json need different files");
  io::RequireWritable(path);
}

}  // namespace

harness::Caller ThisProgram() { return {{{harness::OwnExecutable(), "worker"}}}; }

int ExitStatus(harness::Verdict verdict) {
  if (verdict == harness::Verdict::kUntested) return kExitUntested;
  return verdict == harness::Verdict::kSame ? kExitSuccess : kExitFault;
}

int RunCommand(const Arguments& arguments) {
  const harness::RunResult result = harness::Run(arguments.options, ThisProgram());
  if (!result.ok) {
    std::fprintf(stderr, "error: %s\n", result.message.c_str());
    WriteJson(arguments, {{"error", result.message}, {"seed", result.seed}});
    if (result.bad_input) return result.code == Code::kUnavailable ? kExitUntested : kExitBadInput;
    std::fprintf(stderr, "  Repeat it with --seed %s\n", Str(result.seed).c_str());
    return kExitFault;
  }
  WriteJson(arguments, {{"seed", result.seed},
                        {"step_seconds", result.step_seconds},
                        {"peak_rss_bytes", result.peak_rss_bytes},
                        {"scalars", result.scalars}});
  PrintRun(result);
  return kExitSuccess;
}

int CheckCommand(const Arguments& arguments) {
  RequireReportWritable(arguments);
  const harness::CheckResult result = reproduce::Investigate(arguments.options, ThisProgram());
  const std::string verdict = harness::ToString(result.verdict);
  WriteJson(arguments, harness::VerdictFields(result));
  Print(harness::VerdictText(result));
  if (const std::string& path = arguments.options.report; !path.empty()) {
    io::WriteFile(path, {harness::report::HtmlReport(arguments.options, result)});
  }
  if (!result.unmet.empty()) return kExitFault;
  if (!arguments.expect.empty()) {
    if (verdict == arguments.expect) return kExitSuccess;
    Print(Str("The expected verdict was '", arguments.expect, "'.\n"));
    return kExitFault;
  }
  return ExitStatus(result.verdict);
}

}  // namespace tandem::cli
