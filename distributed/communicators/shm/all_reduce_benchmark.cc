// The time of an in-place float32 sum over two processes, by its size in bytes.
#include <benchmark/benchmark.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <vector>

#include "distributed/communicators/shm/communicator.h"

namespace tandem::communicators::shm {
namespace {

class Sum {
 public:
  Sum(const std::string& rendezvous, int rank, int64_t bytes)
      : communicator_(rendezvous, rank, 2, 60), elements_(bytes / sizeof(float)) {}

  // Whether one sum is right. Zeros follow, so that repeated sums stay finite.
  bool Check(int rank) {
    // The period is prime, so that a misplaced chunk shows.
    const auto pattern = [](size_t i) { return static_cast<float>(i % 1021); };
    for (size_t i = 0; i < elements_.size(); ++i) elements_[i] = static_cast<float>(rank + 1) * pattern(i);
    Run();
    bool is_right = true;
    for (size_t i = 0; i < elements_.size(); ++i) is_right = is_right && elements_[i] == 3 * pattern(i);
    std::ranges::fill(elements_, 0);
    Run();
    return is_right;
  }

  void Run() {
    constexpr int32_t kGroup[] = {0, 1};
    const TdmTransfer transfer{elements_.data(), elements_.data(), std::ssize(elements_), TDM_F32, 0, 0};
    communicator_.Run({sizeof(TdmCollective), TDM_ALL_REDUCE, TDM_SUM, kGroup, 2, 0, &transfer, 1, "benchmark"});
  }

 private:
  Communicator communicator_;
  std::vector<float> elements_;
};

void AllReduce(benchmark::State& state) {
  std::string rendezvous = std::filesystem::temp_directory_path() / "tandem_XXXXXX";
  const pid_t peer = mkdtemp(rendezvous.data()) == nullptr ? -1 : fork();
  if (peer < 0) return state.SkipWithError("cannot start the other rank");
  bool is_right = false;
  {
    Sum sum(rendezvous, peer == 0 ? 1 : 0, state.range(0));
    is_right = sum.Check(peer == 0 ? 1 : 0);
    if (peer == 0) {
      for (int64_t i = 0; i < state.max_iterations; ++i) sum.Run();
      _exit(is_right ? 0 : 1);
    }
    for (auto _ : state) sum.Run();
  }
  state.SetBytesProcessed(state.iterations() * state.range(0));
  int status = 1;
  waitpid(peer, &status, 0);
  std::filesystem::remove_all(rendezvous);
  if (!is_right || status != 0) state.SkipWithError("the sum is wrong");
}

BENCHMARK(AllReduce)->Arg(4)->Arg(4 << 10)->Arg(64 << 10)->Arg(1 << 20)->Arg(8 << 20)->Arg(64 << 20)->UseRealTime();

}  // namespace
}  // namespace tandem::communicators::shm

BENCHMARK_MAIN();
