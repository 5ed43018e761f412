#include "tools/cli/arguments.h"

#include <CLI/CLI.hpp>
#include <set>

#include "core/base/suggest.h"
#include "tools/cli/version.h"

namespace tandem::cli {
namespace {

constexpr double kMostSeconds = 1e9;

// Flags whose values need another step before they are options.
struct Loose {
  std::optional<int64_t> seed;
  std::string wrapper;
  std::vector<int64_t> profile_steps;
};

CLI::Option* AddRepeated(CLI::App& app, const char* flag, std::vector<std::string>& values, const char* type,
                         const char* help) {
  return app.add_option(flag, values, help)->allow_extra_args(false)->type_name(type);
}

template <class Number>
void AddCount(CLI::App& app, const char* flag, Number& value, const char* help, int least = 1) {
  app.add_option(flag, value, help)->type_name("N")->check(CLI::Range(least, INT32_MAX).description(""));
}

void AddModelFlags(CLI::App& app, Arguments& arguments, Loose& loose) {
  harness::RunOptions& options = arguments.options;
  app.add_option("MODEL", options.model,
                 "A .tdm, .tdmb, .onnx or Paddle .json file, or a zoo model such as gpt:size=tiny")
      ->required();
  app.add_option("--importer", options.importer, "The importer that reads MODEL, whatever its extension")
      ->type_name("NAME");
  AddRepeated(app, "--pass", options.passes, "NAME[:KEY=VALUE,...]", "A pass to apply; repeatable, in order");
  app.add_flag("-O", options.optimize, "Apply the passes that are recommended for the device");
  app.add_flag("--auto-solve-conflict", options.auto_solve_conflict, "Move or drop passes that conflict, and say so");
  app.add_flag("--print-ir-before", options.print.before, "Print rank 0's program before each pass");
  app.add_flag("--print-ir-after", options.print.after, "Print rank 0's program after each pass");
  app.add_flag("--print-ir-diff", options.print.diff, "Print what each pass changes in rank 0's program");
  app.add_flag("--time-passes", options.print.time, "Print the time that each pass takes");
  AddRepeated(app, "--plugin", options.plugins, "FILE", "A plugin to load; repeatable");
  AddRepeated(app, "--feed", options.feeds, "FILE",
              "Inputs: a .npz or .safetensors file, or NAME=FILE.npy; repeatable");
  AddCount(app, "--batch", options.batch, "Step through the feed N rows at a time, wrapping round");
  AddRepeated(app, "--fetch", options.fetches, "NAME", "A value to fetch in place of the outputs; repeatable");
  app.add_option("--train", options.train, "Train the model on this scalar output")->type_name("LOSS");
  app.add_option("--optimizer", options.optimizer, "sgd, momentum or adamw, as in sgd:lr=0.1")->type_name("SPEC");
  app.add_option("--loss", options.loss, "Add `labels` and a `loss` to a model: cross_entropy or mse")
      ->type_name("KIND");
  AddRepeated(app, "--freeze", options.frozen, "GLOB", "Do not train these variables; repeatable");
  AddRepeated(app, "--dim", options.dims, "NAME=N", "The size of a symbolic dimension; repeatable");
  AddRepeated(app, "--ring", options.rings, "ID=RANK,RANK", "The ranks of a ring in a Paddle program; repeatable");
  app.add_option("--mesh", options.mesh, "The ranks' axes, such as dp=2,tp=2")->type_name("AXES");
  AddCount(app, "--ranks", options.ranks, "Short for --mesh dp=N");
  AddRepeated(app, "--shard", options.shards, "NAME=AXIS,_", "Split an input or variable; globs allowed; repeatable");
  AddRepeated(app, "--cut", options.cuts, "NAME", "End a pipeline stage (mesh axis pp) at this value; repeatable");
  AddCount(app, "--micro-batches", options.micro_batches, "Micro-batches in a pipeline's step");
  app.add_option("--schedule", options.schedule,
                 "A pipeline's order: gpipe, 1f1b, interleaved, zero_bubble or a plugin's")
      ->type_name("ORDER");
  app.add_option("--device", options.device, "cpu, sim, or a plugin's device")->type_name("NAME");
  app.add_option("--seed", loose.seed, "By default SEED if that is positive, or else one that is drawn")
      ->type_name("N");
}

void AddLaunchFlags(CLI::App& app, Arguments& arguments, Loose& loose) {
  harness::RunOptions& options = arguments.options;
  AddCount(app, "--steps", options.steps, "By default 1 for run, and 3 for check");
  app.add_option("--load", options.load, "Start from a checkpoint: a file, an index of shards, or a model's folder")
      ->type_name("PATH");
  app.add_option("--save", options.save, "Save the variables, whole, as .safetensors")->type_name("FILE");
  app.add_option("--out", options.out, "Save the last step's fetches, as .npz or .safetensors")->type_name("FILE");
  app.add_option("--json", arguments.json, "Write the results for programs")->type_name("FILE");
  app.add_option("--gpus", options.gpus, "The GPUs to use, counting the visible ones, such as 0,1")->type_name("LIST");
  app.add_flag("--share-gpus", options.share_gpus, "Let several ranks use one GPU");
  app.add_option("--communicator", options.communicator, "shm, mpi or nccl; by default what suits the device and hosts")
      ->type_name("NAME");
  app.add_option("--shared-folder", options.shared_folder,
                 "Under mpirun, Slurm or torchrun: a folder that all ranks see; by default the current one")
      ->type_name("DIR")
      ->envname("TANDEM_SHARED_FOLDER");
  AddCount(app, "--threads", options.threads, "Threads of each rank; by default the cores are shared out");
  app.add_option("--timeout", options.timeout, "The limit on any one wait or step; 300 by default")
      ->type_name("SECONDS");
  app.add_flag("--check-nan", options.check_nan, "Fail at the first op that yields a NaN or an infinity");
  CLI::Option* profile =
      app.add_option("--profile", options.profile, "Write a trace, statistics and a table of ops")->type_name("DIR");
  app.add_option("--profile-steps", loose.profile_steps, "Profile only the steps START to STOP - 1")
      ->type_name("START:STOP")
      ->delimiter(':')
      ->expected(2)
      ->needs(profile);
  app.add_option("--profile-events", options.profile_events, "all, host or device")->type_name("KIND")->needs(profile);
  CLI::Option* wrapper = app.add_option("--wrapper", loose.wrapper,
                                        "Run one rank under a command, such as 'gdb --args', with no deadlines")
                             ->type_name("COMMAND");
  app.add_option("--wrapper-rank", options.wrapper_rank, "Which rank; 0 by default")->type_name("R")->needs(wrapper);
}

void AddCheckFlags(CLI::App& app, Arguments& arguments) {
  harness::Request& options = arguments.options;
  AddRepeated(app, "--base-pass", options.base_passes, "NAME[:...]", "A pass to apply on both sides; repeatable");
  app.add_option("--against", options.against, "Compare MODEL with another tool's rewrite of it")->type_name("OTHER");
  app.add_option("--rtol", options.tolerance.rtol, "Compare only the fetches, within this; with only --atol, 1e-5")
      ->type_name("X");
  app.add_option("--atol", options.tolerance.atol, "Compare only the fetches, within this; with only --rtol, 1e-8")
      ->type_name("X");
  app.add_option("--numerics", options.numerics,
                 "The tested side's claim: exact, reassociates, lowers-precision or approximates=E")
      ->type_name("CLAIM");
  AddRepeated(app, "--situations", options.situations, "LIST",
              "all, given, or some of aged, large, edges, thresholds and sizes")
      ->delimiter(',');
  AddRepeated(app, "--assert", options.asserts, "LIMIT",
              "A limit on the cost with the passes, such as 'all_reduce<=4' or 'peak_bytes<off'; repeatable");
  app.add_flag("!--no-unsharded", options.unsharded, "Do not compare a sharded model with its unsharded run");
  AddCount(app, "--schedules", options.schedules, "How often to take each step with the passes; 4 on sim, else 1");
  app.add_option("--memory", options.memory, "Do without the runs that need more than this, such as 8GiB")
      ->transform(CLI::AsSizeValue(false).description(""))
      ->type_name("BYTES");
  app.add_option("--report", options.report, "Write the results as one web page")->type_name("FILE.html");
  app.add_flag("--static", options.static_only, "Only compile the ranks and match their communication");
  app.add_option("--shrink", options.shrink_seconds, "The time for making a failing case smaller; 20 by default")
      ->type_name("SECONDS")
      ->check(CLI::Range(0.0, kMostSeconds).description(""));
  app.add_flag("--equal-nan", options.tolerance.equal_nan, "Let NaN equal NaN");
  app.add_option("--expect", arguments.expect, "Exit with 0 on this verdict, and with 1 on another")
      ->check(CLI::IsMember({"same", "different", "failed", "untested"}));
  // For the Bazel macro: a seed that the environment beats.
  app.add_option("--target-seed", options.seed)->group("");
}

// Gives the command those flags of `check` that say where ranks run, and `more`.
void BorrowCheckFlags(CLI::App& app, Arguments& arguments, Loose& loose, std::set<std::string> more) {
  AddModelFlags(app, arguments, loose);
  AddLaunchFlags(app, arguments, loose);
  AddCheckFlags(app, arguments);
  more.insert({"--help", "--plugin", "--json", "--device", "--gpus", "--share-gpus", "--communicator",
               "--shared-folder", "--threads", "--timeout"});
  for (CLI::Option* option : app.get_options()) {
    if (!more.contains(option->get_name())) app.remove_option(option);
  }
}

void AddFuzzFlags(CLI::App& app, Arguments& arguments, Loose& loose) {
  BorrowCheckFlags(app, arguments, loose, {"--pass",     "--base-pass",     "-O",           "--auto-solve-conflict",
                                           "--mesh",     "--ranks",         "--seed",       "--shrink",
                                           "--feed",     "--batch",         "--train",      "--optimizer",
                                           "--loss",     "--freeze",        "--dim",        "--shard",
                                           "--cut",      "--micro-batches", "--schedule",   "--load",
                                           "--importer", "--numerics",      "--situations", "--rtol",
                                           "--atol",     "--schedules"});
  app.add_option("MODEL", arguments.options.model, "A model to mutate, in place of generating programs");
  AddCount(app, "--steps", arguments.options.steps, "The steps of each case; 2 by default");
  AddCount(app, "--cases", arguments.options.fuzz_cases, "Stop after this many cases");
  app.add_option("--seconds", arguments.options.fuzz_seconds, "Stop after this long; 10 unless --cases is given")
      ->type_name("SECONDS")
      ->check(CLI::Range(1e-3, kMostSeconds).description(""));
}

// CLI11 would only say that the word was not expected.
void RefuseLeftovers(const CLI::App& app) {
  const std::vector<std::string> leftovers = app.remaining();
  if (leftovers.empty()) return;
  const std::string word = leftovers[0].substr(0, leftovers[0].find('='));
  std::vector<std::string> known;
  for (const CLI::App* command : app.get_subcommands({})) known.push_back(command->get_name());
  for (const CLI::Option* option : app.get_options()) {
    if (word.starts_with('-') && option->nonpositional() && !option->get_name().empty())
      known.push_back(option->get_name());
  }
  throw CLI::ValidationError(Str("unexpected argument '", word, "'", core::Suggest(word, known)));
}

}  // namespace

std::variant<Arguments, int> ParseArguments(int argc, char** argv) {
  Arguments arguments;
  Loose loose;
  CLI::App app("Runs tensor programs on one rank or many, and tells whether a compiler pass changed their results.",
               "tandem");
  app.allow_extras()->require_subcommand(0, 1);
  app.set_version_flag("--version", VersionText, "Print the release, ABI and format versions");
  app.footer("Exit status: 0 success or same; 1 different or failed; 2 bad usage or input; 3 untested.");

  CLI::App& run = *app.add_subcommand("run", "Run a model");
  CLI::App& check = *app.add_subcommand("check", "Run a model with passes off and on, and give a verdict");
  CLI::App& fuzz = *app.add_subcommand("fuzz", "Check passes on many generated programs");
  CLI::App& replay = *app.add_subcommand("replay", "Repeat a failed check from its folder, loading the plugins there");
  CLI::App& opt = *app.add_subcommand("opt", "Print a model's program after passes");
  CLI::App& plugins = *app.add_subcommand("plugins", "List what is registered, and by which file");
  CLI::App& new_pass = *app.add_subcommand("new-pass", "Write a project with a working pass and its tests");
  for (CLI::App* command : {&run, &check, &opt}) AddModelFlags(*command, arguments, loose);
  for (CLI::App* command : {&run, &check}) AddLaunchFlags(*command, arguments, loose);
  run.add_option("--save-every", arguments.options.save_every,
                 "Also save on the way: every N steps, or after a time such as 30s or 1h; 5m by default")
      ->type_name("N|TIME")
      ->needs("--save");
  AddCheckFlags(check, arguments);
  AddFuzzFlags(fuzz, arguments, loose);
  BorrowCheckFlags(replay, arguments, loose, {"--wrapper", "--wrapper-rank"});
  replay.add_option("FOLDER", arguments.folder, "The folder that a check or fuzz wrote")->required();
  AddCount(opt, "--rank", arguments.rank, "Print this rank's own program", 0);
  opt.add_option("--stage", arguments.stage, "Stop after this stage")->type_name("NAME");
  opt.add_option("-o", arguments.output, "Save it as .tdm or .tdmb; {rank} saves every rank's")->type_name("FILE");
  opt.add_option("--expect", arguments.expect, "Print only how it differs from this program, and then exit with 1")
      ->type_name("FILE");
  opt.add_flag("--explain", arguments.explains, "List what a step would launch on the device, which need not be here")
      ->excludes("--stage", "-o", "--expect");
  new_pass.add_option("NAME", arguments.folder, "The name of the pass, and of its new folder")->required();
  new_pass.add_option("--git-url", arguments.git_url, "Where the project's Bazel workspace gets Tandem")
      ->type_name("URL");
  AddRepeated(plugins, "--plugin", arguments.options.plugins, "FILE", "A plugin to load; repeatable");
  plugins.add_option("--json", arguments.json, "Write the list, with options, for programs")->type_name("FILE");

  try {
    app.parse(argc, argv);
    RefuseLeftovers(app);
    if (app.get_subcommands().empty())
      throw CLI::ValidationError("name a command: run, check, fuzz, replay, opt, plugins or new-pass");
    RefuseLeftovers(*app.get_subcommands()[0]);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    const std::string command = app.get_subcommands().empty() ? "" : " " + app.get_subcommands()[0]->get_name();
    std::fprintf(stderr, "error: %s\nSee `tandem%s --help`.\n", error.what(), command.c_str());
    return kExitBadInput;
  }
  arguments.program = argv[0];
  arguments.command = app.get_subcommands()[0]->get_name();
  const CLI::App& judging = fuzz.parsed() ? fuzz : check;
  arguments.options.measured = judging.count("--rtol") + judging.count("--atol") == 0;
  if (replay.parsed() && replay.count("--device") == 0) arguments.options.device.clear();
  if (arguments.expect == "different") arguments.options.expect = harness::Verdict::kDifferent;
  if (arguments.expect == "failed") arguments.options.expect = harness::Verdict::kFailed;
  arguments.seed_is_forced = loose.seed.has_value();
  if (loose.seed) arguments.options.seed = loose.seed;
  arguments.options.wrapper = CLI::detail::split_up(loose.wrapper);
  CLI::detail::remove_quotes(arguments.options.wrapper);
  if (!loose.profile_steps.empty()) {
    arguments.options.profile_start = loose.profile_steps[0];
    arguments.options.profile_stop = loose.profile_steps[1];
  }
  return arguments;
}

}  // namespace tandem::cli
