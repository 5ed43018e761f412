// Collectives among streams and reused buffers, on two ranks that are threads of this process.
#include <filesystem>
#include <future>

#include "testing/executor/executor_fixture.h"

namespace tandem::test {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

TANDEM_SUITE_ON_EACH_DEVICE(RanksTest);

constexpr int kSeeds = 12;

// Each rank's output "y" of one step, where rank r is fed x[r].
std::vector<Tensor> RunOnTwoRanks(const std::string& text, const std::string& device, int seed,
                                  const std::vector<float>& x) {
  const std::string rendezvous = ::testing::TempDir() + "rendezvous";
  std::filesystem::create_directory(rendezvous);
  const auto run = [&](int rank) {
    const Module module = ParseModule(text);
    const Executor executor(
        {.device = device, .seed = 2 * seed + rank, .rank = rank, .world_size = 2, .rendezvous = rendezvous});
    executor.Run(module.startup());
    return executor.Run(module.main(), {{"x", Floats({x[rank]})}}).get<Tensor>("y");
  };
  std::future<Tensor> second = std::async(std::launch::async, run, 1);
  const std::vector<Tensor> outputs = {run(0), second.get()};
  std::filesystem::remove_all(rendezvous);
  return outputs;
}

TEST_P(RanksTest, AGradientFromTheHostReachesTheFusedBuffer) {
  const std::string text = R"(
    variable "weights" : f32[2]
    startup {
      %ones = fill_constant() {shape = [2], dtype = "f32", value = 1.0}
      assign "weights" %ones
    }
    main {
      %x = input "x" : f32[1]
      %on_device = scale(%x) {scale = 2.0, bias = 0.0}
      %slow = probe.copy(%x) {device = "cpu", stream = 1, sleep_ms = 1}
      %on_host = scale(%slow) {scale = 3.0, bias = 0.0, device = "cpu", stream = 1}
      %a, %b = all_reduce(%on_device, %on_host) {reduction = "mean", stream = 1}
      %gradients = concat(%a, %b) {axis = 0}
      %change = scale(%gradients) {scale = 0.1, bias = 0.0}
      %weights = read "weights"
      %y = sub(%weights, %change)
      assign "weights" %y
      output "y" %y
    })";
  for (int seed = 0; seed < kSeeds; ++seed) {
    EXPECT_THAT(RunOnTwoRanks(text, GetParam(), seed, {1, 1}), Each(Floats({0.8F, 0.7F})));
  }
}

// `reader` reads the collective's operand, directly or through a view, while the collective may be running.
TEST_P(RanksTest, ACollectivesBufferIsNotReusedWhileAnAliasLives) {
  for (const int stream : {0, 1}) {
    for (const char* reader : {"relu(%a)", "relu(%view)", "probe.copy(%view) {stream = 2, sleep_ms = 1}"}) {
      const std::string text = Str(R"(
        main {
          %x = input "x" : f32[1]
          %a = probe.copy(%x)
          %view = reshape(%a) {shape = [1]}
          %r = all_reduce(%a) {stream = )",
                                   stream, R"(}
          %c = )",
                                   reader, R"(
          %square = mul(%c, %c)
          %y = add(%square, %r)
          output "y" %y
        })");
      for (int seed = 0; seed < kSeeds; ++seed) {
        EXPECT_THAT(RunOnTwoRanks(text, GetParam(), seed, {1, 2}), ElementsAre(Floats({4}), Floats({7}))) << reader;
      }
    }
  }
}

TEST_P(RanksTest, AReductionWaitsForBothStreamsThatFillItsBucket) {
  const std::string text = R"(
    main {
      %x = input "x" : f32[1]
      %early = probe.copy(%x) {stream = 1}
      %two = add(%x, %x) {stream = 2}
      %late = probe.copy(%two) {stream = 2, sleep_ms = 1}
      %a, %b = all_reduce(%early, %late) {stream = 3}
      %y = concat(%a, %b) {axis = 0}
      output "y" %y
    })";
  for (int seed = 0; seed < kSeeds; ++seed) {
    EXPECT_THAT(RunOnTwoRanks(text, GetParam(), seed, {1, 1}), Each(Floats({2, 4})));
  }
}

// On streams of their own, the second collective would overtake the first on one rank or the other.
TEST_P(RanksTest, AllCommunicationKeepsItsListOrderWhateverItsPlacement) {
  for (const char* placement : {"stream = 2", "stream = 0", "device = \"cpu\""}) {
    const std::string text = Str(R"(
      main {
        %x = input "x" : f32[1]
        %slow = probe.copy(%x) {stream = 1, sleep_ms = 1}
        %tens = scale(%x) {scale = 10.0, bias = 0.0}
        %a = all_reduce(%slow) {stream = 1}
        %b = all_reduce(%tens) {)",
                                 placement, R"(}
        %y = concat(%a, %b) {axis = 0}
        output "y" %y
      })");
    for (int seed = 0; seed < kSeeds; ++seed) {
      EXPECT_THAT(RunOnTwoRanks(text, GetParam(), seed, {1, 2}), Each(Floats({3, 30}))) << placement;
    }
  }
}

}  // namespace
}  // namespace tandem::test
