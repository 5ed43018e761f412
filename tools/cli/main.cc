#include <signal.h>
#include <unistd.h>

#include "io/json.h"
#include "tandem/embed.h"
#include "testing/harness/cluster.h"
#include "testing/harness/launcher.h"
#include "testing/harness/worker.h"
#include "tools/cli/commands.h"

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

int Complain(const std::exception& error, int status) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return status;
}

int Dispatch(const Arguments& arguments) {
  if (arguments.seed_is_forced) unsetenv("SEED");
  if (!arguments.json.empty()) {
    const harness::RunOptions& options = arguments.options;
    Require(arguments.json != options.out && arguments.json != options.save && arguments.json != options.load &&
                arguments.json != options.model,
            "--json would overwrite ", arguments.json, "; give it a file of its own");
    io::RequireWritable(arguments.json);
  }
  try {
    if (arguments.command == "run") return RunCommand(arguments);
    if (arguments.command == "check") return CheckCommand(arguments);
    if (arguments.command == "fuzz") return FuzzCommand(arguments);
    if (arguments.command == "replay") return ReplayCommand(arguments);
    if (arguments.command == "opt") return OptCommand(arguments);
    if (arguments.command == "new-pass") return NewPassCommand(arguments);
    return PluginsCommand(arguments);
  } catch (const Error& error) {
    const bool is_disk_full =
        error.code() == Code::kResourceExhausted && std::string_view(error.what()).starts_with("cannot write ");
    // So that an earlier run's results are not taken for this one's. But a full disk is to lose no file.
    if (!is_disk_full) WriteJson(arguments, {{"error", error.what()}});
    throw;
  }
}

// Under mpirun and the like, rank 0 carries the command out, and the others work for it.
int DispatchOnRank0(const harness::Engine& engine, const Arguments& arguments) {
  try {
    return harness::RunUnderEngine(engine, arguments.options, {harness::OwnExecutable(), "worker"}, [&] {
      try {
        return Dispatch(arguments);
      } catch (const std::exception& error) {
        return Complain(error, kExitBadInput);
      }
    });
  } catch (const Error& error) {
    return Complain(error, error.code() == Code::kInvalidArgument ? kExitBadInput : kExitFault);
  }
}

int Main(int argc, char** argv) {
  // Past a limit on file size, a write is to fail with a message.
  signal(SIGXFSZ, SIG_IGN);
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
  if (harness::Worker* worker = harness::Worker::Current()) return worker->RunModel({}) ? kExitSuccess : kExitFault;
  const std::variant<Arguments, int> parsed = ParseArguments(argc, argv);
  if (const int* status = std::get_if<int>(&parsed)) return *status;
  const auto& arguments = std::get<Arguments>(parsed);
  const bool launches = arguments.command != "opt" && arguments.command != "plugins" && arguments.command != "new-pass";
  const std::optional<harness::Engine> engine = launches ? harness::DetectEngine() : std::nullopt;
  return engine ? DispatchOnRank0(*engine, arguments) : Dispatch(arguments);
}

}  // namespace
}  // namespace tandem::cli

int main(int argc, char** argv) {
  try {
    return tandem::cli::Main(argc, argv);
  } catch (const tandem::harness::Interrupted& interruption) {
    raise(interruption.signal);
    return tandem::cli::kExitFault;
  } catch (const std::exception& error) {
    return tandem::cli::Complain(error, tandem::cli::kExitBadInput);
  }
}
