#include "tools/cli/surroundings.h"

#include <atomic>
#include <cmath>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "check/launch/process.h"

namespace tandem::cli {
namespace {

constexpr int kSignals[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
std::atomic<int> pending_signal;
std::atomic<double> signal_time;
std::atomic<bool> is_urgent;

// One request to stop may arrive twice at once, from a parent and through the process group. A later Ctrl-C insists.
void NoteSignal(int number) {
  int none = 0;
  if (pending_signal.compare_exchange_strong(none, number)) {
    signal_time = harness::Now();
  } else if (number == SIGINT && harness::Now() > signal_time + 1) {
    is_urgent = true;
  }
}

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// Whether the variable is set to something other than "", 0, false, no or off.
bool IsOn(const char* name) {
  const std::string value = absl::AsciiStrToLower(Variable(name));
  return !value.empty() && value != "0" && value != "false" && value != "no" && value != "off";
}

}  // namespace

void ApplyEnvironment(harness::RunOptions& options, bool heeds_seed) {
  int64_t seed = 0;
  const std::string text = heeds_seed ? Variable("SEED") : "";
  Require(text.empty() || absl::SimpleAtoi(text, &seed), "SEED must be an integer, not '", text, "'");
  if (seed > 0) options.seed = seed;
  // Bazel caches a test that passes, which means something only if the test is the same every time.
  if (!Variable("TEST_TARGET").empty()) options.default_seed = 1;
  const auto take = [](const char* name, std::string& option) {
    if (!Variable(name).empty()) option = Variable(name);
  };
  take("TMPDIR", options.temporary_folder);
  take("TEST_UNDECLARED_OUTPUTS_DIR", options.temporary_folder);
  take("FLAGS_selected_gpus", options.selected_gpus);
  take("FLAGS_static_executor_perfstat_filepath", options.statistics_file);
  options.keep_work_folder |= IsOn("DEBUG");
  options.tf32 |= IsOn("TANDEM_TF32");
  options.sequential |= IsOn("FLAGS_benchmark");
  options.check_nan |= IsOn("FLAGS_check_nan_inf");
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
    const std::string tidy =
        absl::StrJoin(absl::StrSplit(visible, absl::ByAnyChar(", \t"), absl::SkipWhitespace()), ",");
    setenv("CUDA_VISIBLE_DEVICES", tidy.c_str(), 1);
    options.visible_gpus = tidy;
  }
}

Terminal::Terminal(const harness::LaunchOptions& options) {
  for (size_t i = 0; i < std::size(kSignals); ++i) {
    struct sigaction action{};
    action.sa_handler = NoteSignal;
    if (kSignals[i] == SIGINT && !options.wrapper.empty()) action.sa_handler = [](int) {};
    action.sa_flags = SA_RESTART;
    sigaction(kSignals[i], nullptr, &earlier_actions_[i]);
    if (earlier_actions_[i].sa_handler != SIG_IGN) sigaction(kSignals[i], &action, nullptr);
  }
}

Terminal::~Terminal() {
  for (size_t i = 0; i < std::size(kSignals); ++i) sigaction(kSignals[i], &earlier_actions_[i], nullptr);
  if (const int number = pending_signal.exchange(0); number != 0) raise(number);
}

harness::Context Terminal::ContextFor(harness::WorkerProgram workers) {
  const auto throw_if_cancelled = [] {
    const int number = pending_signal;
    if (number != 0)
      throw harness::Cancelled{Str("was stopped by signal ", number, " (", strsignal(number), ")"), is_urgent};
  };
  return {std::move(workers), [this](const harness::Event& event) { Show(event); }, throw_if_cancelled};
}

void Terminal::Show(const harness::Event& event) {
  constexpr double kSecondsBetweenLines = 2;
  if (event.kind == harness::EventKind::kStep) return;
  std::string text = event.kind == harness::EventKind::kWarning ? Str("warning: ", event.text, "\n") : event.text;
  if (event.kind == harness::EventKind::kProgress) {
    const bool is_due = std::min(event.seconds, harness::Now() - last_progress_time_) >= kSecondsBetweenLines;
    if (!is_due || std::exchange(last_progress_, event.text) == event.text) return;
    last_progress_time_ = harness::Now();
    text = Str("[", std::lround(event.seconds), " s] ", event.text, "\n");
  }
  std::fwrite(text.data(), 1, text.size(), stderr);
}

}  // namespace tandem::cli
