// `tandem opt`.
#include <algorithm>

#include "check/launch/request_files.h"
#include "check/launch/work_folder.h"
#include "check/model/compilation.h"
#include "check/model/feeds.h"
#include "check/report/canonical_text.h"
#include "check/report/ir_text.h"
#include "io/file.h"
#include "tools/cli/commands.h"
#include "tools/cli/explanation_text.h"

namespace tandem::cli {
namespace {

CompileOptions OptionsFor(const harness::Job& job, int rank, const harness::LoadedModel& model) {
  return harness::CompileOptionsFor(job, rank, model.module, harness::Feeds(job, rank, model).ForStep(0));
}

Explanation ExplainStep(const harness::Job& job, int rank) {
  const harness::LoadedModel model = harness::LoadModel(job, rank);
  return Explain(model.module, OptionsFor(job, rank, model));
}

// With nothing asked for, the model stays as it is, unknown dimensions and all.
Module Optimise(const harness::Job& job, int rank, const std::string& stage) {
  const harness::LoadedModel model = harness::LoadModel(job, rank);
  const bool has_passes = !job.request.passes.empty() || !job.request.base_passes.empty();
  if (stage.empty() && !has_passes && job.request.fetches.empty()) return model.module;
  CompileOptions options = OptionsFor(job, rank, model);
  options.stop_after = stage.empty() ? "last-pass" : stage;
  harness::PrintPasses(job.request.print, [](const std::string& text) { std::fputs(text.c_str(), stderr); }, options);
  const Compiled compiled = Compile(model.module, options);
  for (const PassReport& pass : compiled.passes) {
    const auto is_it_at_work = [&](const PassReport& other) { return other.name == pass.name && other.changed; };
    if (pass.index < 0 || std::ranges::any_of(compiled.passes, is_it_at_work)) continue;
    std::fprintf(stderr, "warning: the pass '%s' changed nothing\n", pass.name.c_str());
  }
  return compiled.module;
}

// Prints the lines that differ.
bool IsAsExpected(const Module& module, const std::string& path) {
  const std::string wanted = CanonicalText(Module::Parse(io::FileBytes(path).bytes(), path));
  const std::string got = CanonicalText(module);
  if (got == wanted) return true;
  std::string text = Str("The program is not that of ", path, " (-: expected, +: found):\n");
  for (const harness::DiffLine& line : harness::DiffLines(wanted, got)) text += Str(line.mark, line.text, "\n");
  Print(text);
  return false;
}

}  // namespace

int OptCommand(const Arguments& arguments) {
  const harness::WorkFolder folder(arguments.options.temporary_folder);
  harness::Request options = harness::WithPipesCopied(arguments.options, folder.path());
  options.seed = options.seed.value_or(0);
  harness::Job job = harness::ResolveJob({options}, false, nullptr);
  for (const std::string& notice : harness::SettlePasses(job, /*tests_optimize=*/false).notices) {
    std::fprintf(stderr, "warning: %s\n", notice.c_str());
  }
  // An import needs a size for every dimension.
  job.draws_feeds = !harness::ImporterOf(options).empty();
  const std::string& output = arguments.output;
  Require(output.empty() || output.ends_with(".tdm") || output.ends_with(".tdmb"), "cannot write ", output,
          ": the name must end in .tdm or .tdmb");
  const int first = arguments.rank.value_or(0);
  Require(first < job.world_size, "there is no rank ", first, " among ", job.world_size, "; give --mesh or --ranks");
  if (arguments.explains) {
    Print(ExplanationText(ExplainStep(job, first)));
    return kExitSuccess;
  }
  const bool all_ranks = !arguments.rank && (harness::IsPerRank(output) || harness::IsPerRank(arguments.expect));
  Require(output.empty() || arguments.expect.empty(), "give either --expect or -o, not both");
  const std::string stage = arguments.stage.empty() && (arguments.rank || all_ranks) ? "per-rank" : arguments.stage;

  for (int rank = first; rank < (all_ranks ? job.world_size : first + 1); ++rank) {
    try {
      const Module module = Optimise(job, rank, stage);
      if (!arguments.expect.empty()) {
        if (!IsAsExpected(module, harness::ForRank(arguments.expect, rank))) return kExitFault;
        continue;
      }
      const std::string bytes = output.ends_with(".tdmb") ? module.ToBinary() : module.ToText();
      output.empty() ? Print(bytes) : io::WriteFile(harness::ForRank(output, rank), {bytes});
    } catch (const Error& error) {
      if (!harness::IsPassFault(error)) throw;
      std::fprintf(stderr, "error: %s\n", error.what());
      return kExitFault;
    }
  }
  return kExitSuccess;
}

}  // namespace tandem::cli
