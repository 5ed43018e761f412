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

}  // namespace

int RunCommand(const Arguments& arguments, const harness::Context& context) {
  std::vector<double> step_seconds;
  std::vector<Attrs> scalars;
  std::optional<int64_t> seed;
  std::string output_error;
  harness::Context printing = context;
  printing.on_event = [&](const harness::Event& event) {
    if (event.kind != harness::EventKind::kStep) return context.on_event(event);
    if (!arguments.json.empty()) {
      step_seconds.push_back(event.seconds);
      scalars.push_back(event.scalars);
    }
    try {
      Print(std::exchange(seed, event.seed) ? event.text : Str("seed ", event.seed, "\n", event.text));
    } catch (const Error& error) {
      output_error = error.what();
    }
  };
  printing.throw_if_cancelled = [&] {
    context.throw_if_cancelled();
    if (!output_error.empty()) throw harness::Cancelled{Str("was stopped, since it ", output_error)};
  };
  const auto write_json = [&](Attrs fields) {
    fields.set("step_seconds", step_seconds);
    fields.set("scalars", scalars);
    WriteJson(arguments, fields);
  };

  harness::RunResult result;
  try {
    result = RunModel(arguments.options, printing, /*all_tensors=*/false);
  } catch (const harness::Cancelled& cancelled) {
    Attrs fields{{"error", "the run " + cancelled.how}};
    if (seed) fields.set("seed", *seed);
    write_json(fields);
    // A signal speaks for itself, and ends the process.
    context.throw_if_cancelled();
    std::fprintf(stderr, "error: the run %s\n", cancelled.how.c_str());
    return kExitFault;
  }
  if (!result.ok) {
    std::fprintf(stderr, "error: %s\n", result.message.c_str());
    write_json({{"error", result.message}, {"seed", result.seed}});
    if (result.bad_input) return result.code == Code::kUnavailable ? kExitUntested : kExitBadInput;
    std::fprintf(stderr, "  Repeat it with --seed %s\n", Str(result.seed).c_str());
    return kExitFault;
  }
  write_json({{"seed", result.seed}, {"peak_rss_bytes", result.peak_rss_bytes}});
  Require(output_error.empty(), output_error);
  for (const auto& [name, tensor] : result.outputs.back()) {
    if (tensor.AsTensor().elements() != 1) Print(Str(name, ": ", Summarise(tensor.AsTensor()), "\n"));
  }
  return kExitSuccess;
}

int VerdictCommand(const Arguments& arguments, const harness::Context& context) {
  const harness::Request& request = arguments.options;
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
