#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "check/launch/request_files.h"
#include "check/reproduce/folder.h"
#include "io/json.h"
#include "tandem/embed.h"
#include "tools/cli/commands.h"
#include "tools/cli/engine.h"
#include "tools/cli/surroundings.h"

namespace tandem::cli {

void Print(std::string_view text) { io::WriteFully(STDOUT_FILENO, text, "the standard output"); }

void WriteJson(const Arguments& arguments, const Attrs& results) {
  if (!arguments.json.empty()) io::WriteFile(arguments.json, {io::ToJson(results, 2), "\n"});
}

namespace {

// `bazel run` starts in the runfiles, but relative paths are to mean the user's folder.
void ReturnToUsersFolder() {
  const char* folder = std::getenv("BUILD_WORKING_DIRECTORY");
  Require(folder == nullptr || chdir(folder) == 0, "cannot enter the folder that bazel was run in");
  unsetenv("BUILD_WORKING_DIRECTORY");
}

// Otherwise the next file that is opened would take the place of a stream that the caller has closed.
void FillClosedStreams() {
  int descriptor = 0;
  while ((descriptor = open("/dev/null", O_RDWR)) >= 0 && descriptor <= STDERR_FILENO) continue;
  close(descriptor);
}

// The checker has its own way to pass warnings on. This is for those that come before it, or without it.
void PrintWarningsPlainly() {
  static const TdmLogSink kSink{nullptr, [](void*, int32_t level, const char* message) {
                                  std::fprintf(stderr, "%s%s\n", level == TDM_LOG_WARNING ? "warning: " : "", message);
                                }};
  Api().log_redirect(&kSink);
}

int Complain(const std::exception& error, int status) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return status;
}

// Runs the command, and keeps the file of --json true to this run.
int WithJson(const Arguments& arguments, const std::function<int()>& command) {
  if (!arguments.json.empty()) {
    harness::RequireDistinctFiles(arguments.options, {{"--json", arguments.json}});
    io::RequireWritable(arguments.json);
  }
  try {
    return command();
  } catch (const io::DiskFull&) {
    // A full disk is to lose no earlier file.
    throw;
  } catch (const Error& error) {
    WriteJson(arguments, {{"error", error.what()}});
    throw;
  }
}

int Launch(const Arguments& arguments, const harness::Context& context) {
  try {
    const auto command = arguments.command == "run" ? RunCommand : VerdictCommand;
    return WithJson(arguments, [&] { return command(arguments, context); });
  } catch (const std::exception& error) {
    return Complain(error, kExitBadInput);
  }
}

// Each rank reports the GPUs of the job's device, which for `replay` the folder names.
harness::LaunchOptions OptionsOfEveryRank(const Arguments& arguments) {
  harness::LaunchOptions options = arguments.options;
  if (arguments.command != "replay") return options;
  try {
    const harness::Case stored = harness::reproduce::ReadFolder(arguments.folder, options);
    options.device = stored.options.device;
    options.plugins = stored.options.plugins;
  } catch (const Error& error) {
    // Rank 0 reads the folder again, and reports this for all ranks.
    TANDEM_LOG(1, error.what());
  }
  return options;
}

// Under mpirun and the like, rank 0 carries the command out, and the others work for it.
int LaunchOnRank0(const harness::Engine& engine, const Arguments& arguments, const harness::Context& context) {
  try {
    return RunUnderEngine(engine, OptionsOfEveryRank(arguments), context,
                          [&](const harness::Context& led) { return Launch(arguments, led); });
  } catch (const harness::Cancelled& cancelled) {
    if (engine.rank > 0) throw;
    std::fprintf(stderr, "error: rank 0 %s, as happens when %s loses a rank\n", cancelled.how.c_str(),
                 engine.name.c_str());
    throw;
  } catch (const Error& error) {
    return Complain(error, error.code() == Code::kInvalidArgument ? kExitBadInput : kExitFault);
  }
}

int Dispatch(Arguments arguments) {
  if (arguments.command == "plugins") return WithJson(arguments, [&] { return PluginsCommand(arguments); });
  if (arguments.command == "new-pass") return NewPassCommand(arguments);
  // A reproduction's seed is part of its case.
  ApplyEnvironment(arguments.options, !arguments.seed_is_forced && arguments.command != "replay");
  if (arguments.command == "opt") return OptCommand(arguments);
  const std::optional<harness::Engine> engine = DetectEngine();
  Terminal terminal(arguments.options);
  const harness::Context context = terminal.ContextFor(harness::InstalledWorker());
  return engine ? LaunchOnRank0(*engine, arguments, context) : Launch(arguments, context);
}

int Main(int argc, char** argv) {
  // Past a limit on file size, a write is to fail with a message.
  signal(SIGXFSZ, SIG_IGN);
  FillClosedStreams();
  ReturnToUsersFolder();
  try {
    Initialize();
  } catch (const Error&) {
    // --version and --help still answer, since they help to find out why a plugin does not load.
    const auto answers = [](std::string_view word) { return word == "--version" || word == "--help" || word == "-h"; };
    if (argc < 2 || !answers(argv[argc - 1])) throw;
    const std::variant<Arguments, int> parsed = ParseArguments(argc, argv);
    if (const int* status = std::get_if<int>(&parsed)) return *status;
    throw;
  }
  const std::variant<Arguments, int> parsed = ParseArguments(argc, argv);
  if (const int* status = std::get_if<int>(&parsed)) return *status;
  PrintWarningsPlainly();
  return Dispatch(std::get<Arguments>(parsed));
}

}  // namespace
}  // namespace tandem::cli

int main(int argc, char** argv) {
  try {
    return tandem::cli::Main(argc, argv);
  } catch (const tandem::harness::Cancelled&) {
    return tandem::cli::kExitFault;
  } catch (const std::exception& error) {
    return tandem::cli::Complain(error, tandem::cli::kExitBadInput);
  }
}
