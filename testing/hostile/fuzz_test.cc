// Feeds damaged files to Tandem's readers. Each must be refused with a message, or be read to something that
// round-trips, with no signal, no sanitizer report, and little time and memory. docs/limits.md has the flags.
//
// libFuzzer would need a second build of everything, by Clang. In place of its coverage, an input is kept for further
// damage if it is accepted, or refused in new words.
#include <fcntl.h>
#include <glog/logging.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "io/file.h"
#include "testing/hostile/readers.h"

namespace tandem::hostile {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr int64_t kQuickInputs = 3000;
constexpr int kMostCpuSecondsPerInput = 20;
constexpr int64_t kMostResidentKibibytes = 2 << 20;
constexpr size_t kLargestKept = 1 << 14;
constexpr int kMostFaults = 20;

struct Settings {
  std::vector<std::string> readers;
  // With 0, a fixed number of inputs.
  int64_t seconds = 0;
  int64_t seed = 1;
  std::string replay;
};

// In shared memory, so that it outlives a process that crashes.
struct Tally {
  int64_t tried;
  int64_t accepted;
  int64_t kinds_of_refusal;
};

// Gives the refusal, or "" if the file was read. Throws at a fault.
std::string Try(const Reader& reader, const std::string& path) {
  const itimerval allowance{{}, {kMostCpuSecondsPerInput, 0}};
  setitimer(ITIMER_PROF, &allowance, nullptr);
  std::function<void()> check;
  std::string refusal;
  try {
    check = reader.read(path);
  } catch (const Error& error) {
    refusal = error.what();
    if (error.code() == Code::kInternal || refusal.empty() || refusal.ends_with("out of memory")) throw;
  }
  if (check) check();
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  Require(usage.ru_maxrss <= kMostResidentKibibytes, "it took ", usage.ru_maxrss, " KiB of memory");
  return refusal;
}

// The lower-case words after the last colon and outside quotes.
std::string Wording(const std::string& refusal) {
  std::string wording;
  bool is_quoted = false;
  for (const char c : refusal.substr(refusal.rfind(": ") + 1)) {
    is_quoted ^= c == '\'';
    if (!is_quoted && absl::ascii_islower(c)) wording += c;
  }
  return wording.substr(0, 32);
}

// Each input is in `path` while it is read.
void Fuzz(const Reader& reader, const std::string& path, Random random, const std::function<bool()>& goes_on,
          Tally& tally) {
  const int file = open(path.c_str(), O_WRONLY | O_CREAT, 0666);
  const auto attempt = [&](const std::string& input) {
    Require(pwrite(file, input.data(), input.size(), 0) == std::ssize(input) && ftruncate(file, std::ssize(input)) == 0,
            "cannot write ", path);
    return Try(reader, path);
  };
  std::vector<std::string> sound = reader.samples;
  for (size_t i = 0; tally.tried == 0 && i < sound.size(); ++i) {
    const std::string refusal = attempt(sound[i]);
    Require(refusal.empty(), "sample ", i, " is refused: ", refusal);
  }
  std::vector<std::string> odd = {sound[0]};
  std::set<std::string> wordings;
  while (goes_on()) {
    const size_t lineage = random.Below(sound.size());
    std::string input = random.OneIn(8) ? random.Pick(odd) : random.OneIn(2) ? sound[lineage] : reader.samples[lineage];
    do {
      input = reader.mutate(input, random);
    } while (random.OneIn(3));
    ++tally.tried;
    const std::string refusal = attempt(input);
    tally.accepted += refusal.empty() ? 1 : 0;
    if (input.size() > kLargestKept) continue;
    if (refusal.empty()) sound[lineage] = input;
    if (!refusal.empty() && wordings.insert(Wording(refusal)).second) odd.push_back(input);
    tally.kinds_of_refusal = std::max(tally.kinds_of_refusal, std::ssize(wordings));
  }
}

bool SucceedsInAChild(const std::function<void()>& work) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    work();
    // Not _exit, as the sanitizer looks for leaks at exit.
    std::exit(0);
  }
  int status = 0;
  Require(child > 0 && waitpid(child, &status, 0) == child, "cannot start a process");
  if (WIFSIGNALED(status)) std::fprintf(stderr, "ended by %s\n", strsignal(WTERMSIG(status)));
  return status == 0;
}

// A long run goes on after a fault.
bool Survives(const std::string& name, const Settings& settings, const fs::path& folder) {
  const Reader reader = MakeReader(name, folder);
  const fs::path path = folder / Str("input.", name);
  auto& tally =
      *static_cast<Tally*>(mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  const auto end = Clock::now() + std::chrono::seconds(settings.seconds);
  const auto goes_on = [&] { return settings.seconds > 0 ? Clock::now() < end : tally.tried < kQuickInputs; };
  int faults = 0;
  const auto fuzz = [&] { Fuzz(reader, path, Random(settings.seed * kMostFaults + faults), goes_on, tally); };
  while (goes_on() && faults < kMostFaults && !SucceedsInAChild(fuzz)) {
    const fs::path kept = folder / Str("fault-", ++faults, ".", name);
    fs::rename(path, kept);
    std::fprintf(stderr, "FAULT: repeat it with --replay %s\n", kept.c_str());
    if (tally.tried == 0) break;
  }
  std::puts(Str(name, ": ", tally.tried, " inputs from seed ", settings.seed, ", ", tally.accepted, " accepted, ",
                tally.kinds_of_refusal, " kinds of refusal, ", faults, " faults")
                .c_str());
  // Damage that is always or never noticed would show little.
  return faults == 0 && tally.accepted > tally.tried / 50 && tally.accepted < tally.tried * 9 / 10;
}

Settings ParseFlags(int argc, char** argv) {
  Settings settings;
  const char* seed = std::getenv("SEED");
  Require(seed == nullptr || absl::SimpleAtoi(seed, &settings.seed), "SEED must be an integer");
  for (int i = 1; i < argc; ++i) {
    const std::string word = argv[i];
    if (word == "--replay" && i + 1 < argc) {
      settings.replay = argv[++i];
    } else if (word == "--seconds") {
      Require(++i < argc && absl::SimpleAtoi(argv[i], &settings.seconds), "--seconds takes an integer");
    } else {
      settings.readers.push_back(word);
    }
  }
  if (settings.readers.empty()) settings.readers.assign(std::begin(kReaderNames), std::end(kReaderNames));
  return settings;
}

bool Run(const Settings& settings) {
  FLAGS_minloglevel = google::GLOG_ERROR;
  const char* outputs = std::getenv("TEST_UNDECLARED_OUTPUTS_DIR");
  std::string folder = (outputs == nullptr ? fs::temp_directory_path() : outputs) / "tandem-fuzz-XXXXXX";
  Require(mkdtemp(folder.data()) != nullptr, "cannot make ", folder);
  bool survives = true;
  if (settings.replay.empty()) {
    for (const std::string& name : settings.readers) survives &= Survives(name, settings, folder);
  } else {
    const std::string name = settings.replay.substr(settings.replay.rfind('.') + 1);
    const std::string refusal = Try(MakeReader(name, folder), settings.replay);
    std::puts(refusal.empty() ? "accepted" : Str("refused: ", refusal).c_str());
  }
  if (survives) fs::remove_all(folder);
  return survives;
}

}  // namespace
}  // namespace tandem::hostile

int main(int argc, char** argv) {
  try {
    return tandem::hostile::Run(tandem::hostile::ParseFlags(argc, argv)) ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
