// `tandem run`, `check`, `fuzz` and `replay`.
#include <algorithm>

#include "check/api/check.h"
#include "check/report/verdict_text.h"
#include "io/file.h"
#include "io/tensor_file.h"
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

}  // namespace

int RunCommand(const Arguments& arguments, const harness::Context& context) {
  const harness::RunResult result = RunModel(arguments.options, context, /*all_tensors=*/false);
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

int VerdictCommand(const Arguments& arguments, const harness::Context& context) {
  const harness::Request& request = arguments.options;
  Require(request.report.empty() || request.report != arguments.json, "--report and --json need different files");
  const harness::CheckResult result = arguments.command == "check"  ? RunCheck(request, context)
                                      : arguments.command == "fuzz" ? RunFuzz(request, context)
                                                                    : RunReplay(arguments.folder, request, context);
  WriteJson(arguments, VerdictFields(result));
  Print(result.text);
  WriteReport(request, result);
  if (!result.unmet.empty()) return kExitFault;
  if (arguments.expect.empty()) {
    return IsFault(result) ? kExitFault : result.verdict == harness::Verdict::kSame ? kExitSuccess : kExitUntested;
  }
  if (ToString(result.verdict) == arguments.expect) return kExitSuccess;
  Print(Str("The expected verdict was '", arguments.expect, "'.\n"));
  return kExitFault;
}

}  // namespace tandem::cli
