#include <gmock/gmock.h>

#include <cmath>

#include "testing/conformance/sharding/thread_ranks.h"
#include "testing/support/ir_test.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

using ::testing::ElementsAre;

constexpr const char* kPass = "compress_gradients";

// `sum` turns this rank's %own into the gradient %g.
std::string Step(const std::string& sum, const std::string& type = "f32[32,32]", const std::string& own_type = "",
                 const std::string& declarations = "", bool trainable = true) {
  return Str(declarations, "\nvariable \"w\" : ", type, trainable ? " {trainable = true}" : "",
             "\nmain {\n%own = input \"own\" : ", own_type.empty() ? type : own_type, "\n", sum,
             "\noutput \"g\" %g\n%w = read \"w\"\n%next = sub(%w, %g)\nassign \"w\" %next\n}");
}

std::string Startup(const std::string& type) {
  return Str("\nstartup {\n%zero = fill_constant() {shape = ", type.substr(3),
             ", dtype = \"f32\", value = 0.0}\nassign \"w\" %zero\n}");
}

constexpr const char* kSum = "%g = all_reduce(%own)";

std::vector<std::string> Calls(const Module& module) {
  std::vector<std::string> calls;
  for (const Op op : module.main().ops()) {
    if (op.communicates()) calls.push_back(Str(op.name(), " ", op.operand(0).type()));
  }
  return calls;
}

TEST(CompressGradients, SendsBytesAndAScaleForEachBlock) {
  EXPECT_THAT(Calls(AfterPass(kPass, Step(kSum), 2)),
              ElementsAre("all_to_all i8[2,8,64]", "all_to_all f32[2,8,1]", "all_gather i8[1,8,64]"));
  EXPECT_THAT(Calls(AfterPass(kPass, Step("%g = reduce_scatter(%own)", "f32[16,32]", "f32[32,32]"), 2)),
              ElementsAre("all_to_all i8[2,8,64]", "all_to_all f32[2,8,1]"));
}

TEST(CompressGradients, LeavesTheRestOfABucketAsItIs) {
  const char* bucket = "%loss = reduce_sum(%own) {axes = [0, 1]}\n%l, %g = all_reduce(%loss, %own)\noutput \"l\" %l";
  EXPECT_THAT(Calls(AfterPass(kPass, Step(bucket), 2)), ElementsAre("all_reduce f32[]", "all_to_all i8[2,8,64]",
                                                                    "all_to_all f32[2,8,1]", "all_gather i8[1,8,64]"));
}

TEST(CompressGradients, LeavesWhatIsNoGradientsSum) {
  EXPECT_TRUE(LeavesAlone(kPass, Step(kSum), 1));
  EXPECT_TRUE(LeavesAlone(kPass, Step("%g = all_reduce(%own) {reduction = \"max\"}"), 2));
  EXPECT_TRUE(LeavesAlone(kPass, Step("%h = all_reduce(%own)\n%g = mul(%h, %h) {role = \"backward\"}"), 2));
  EXPECT_TRUE(LeavesAlone(kPass, Step(kSum, "f32[32,32]", "", "", /*trainable=*/false), 2));
  EXPECT_TRUE(LeavesAlone(kPass, Step(kSum, "f32[32,32]", "", "attributes {per_rank = true}"), 2));
}

TEST(CompressGradients, LeavesWhatIsTooSmallToGain) {
  EXPECT_TRUE(LeavesAlone(kPass, Step(kSum, "f32[1023]"), 2));
  // Two blocks and their scales take as many bytes as 34 floats.
  EXPECT_TRUE(LeavesAlone("compress_gradients:min_elements=0", Step(kSum, "f32[34]"), 2));
  EXPECT_FALSE(LeavesAlone("compress_gradients:min_elements=0", Step(kSum, "f32[35]"), 2));
  EXPECT_THAT([] { AfterPass("compress_gradients:min_elements=-1", Step(kSum)); },
              FailsWith(Code::kInvalidArgument, "min_elements"));
}

TEST(CompressGradients, MakesNoNanOrInfinityOfItsOwnEvenFromZeros) {
  ThreadRanks ranks(2, {.timeout = 60, .check_nan = true});
  ranks.Load(Module::Parse(Step(kSum) + Startup("f32[32,32]")), {.passes = {kPass}});
  const Tensor zeros = Tensor::Zeros({DType::kF32, {32, 32}});
  EXPECT_EQ(ranks.Step({{"own", zeros}}).get<Tensor>("g"), zeros);
}

// Three ranks, each with the same addend at every step.
class Feedback : public ::testing::Test {
 protected:
  static constexpr int kRanks = 3;
  static constexpr int kElements = 7 * 33 * 5;

  void Load(const std::string& sum, const std::string& type) {
    ranks.Load(Module::Parse(Step(sum, type, "f32[7,33,5]") + Startup(type)), {.passes = {kPass}});
  }

  // Most elements are far below half a step of their block's scale, so rounding alone would always drop them.
  static double Addend(int rank, int i) { return i % 8 == 0 ? 1 + rank : 0.001 * (i % 7 - 2); }

  std::vector<Attrs> Run(double first_element = Addend(0, 0)) {
    std::vector<Attrs> feeds;
    for (int rank = 0; rank < kRanks; ++rank) {
      std::vector<double> values(kElements);
      for (int i = 0; i < kElements; ++i) values[i] = Addend(rank, i);
      if (rank == 0) values[0] = first_element;
      feeds.push_back({{"own", Tensor::FromValues({DType::kF32, {7, 33, 5}}, values)}});
    }
    return ranks.StepApart(feeds);
  }

  static double Total(int i) { return Addend(0, i) + Addend(1, i) + Addend(2, i); }

  ThreadRanks ranks{kRanks};
};

// However many steps there are, only the last one's errors are missing: half of (1 + 2 + 3) / 127, and of 6 / 127.
constexpr double kOneStepsError = 6.1 / 127;
constexpr int kSteps = 100;

TEST_F(Feedback, NothingIsLostOverManyStepsOfAnAllReduce) {
  Load(kSum, "f32[7,33,5]");
  for (int step = 0; step < kSteps; ++step) {
    const std::vector<Attrs> outputs = Run();
    ASSERT_TRUE(outputs[0] == outputs[1] && outputs[0] == outputs[2]);
  }
  const Tensor w = ranks.scope(1).Get("w");
  for (int i = 0; i < kElements; ++i) ASSERT_NEAR(w.at(i), -kSteps * Total(i), kOneStepsError) << i;
}

TEST_F(Feedback, NothingIsLostOverManyStepsOfAMeanThatIsScatteredAlongAnInnerAxis) {
  Load("%g = reduce_scatter(%own) {axis = 1, reduction = \"mean\"}", "f32[7,11,5]");
  for (int step = 0; step < kSteps; ++step) Run();
  for (int rank = 0; rank < kRanks; ++rank) {
    const Tensor w = ranks.scope(rank).Get("w");
    for (int i = 0; i < kElements / kRanks; ++i) {
      const int in_whole = i / 55 * 165 + rank * 55 + i % 55;
      ASSERT_NEAR(w.at(i), -kSteps * Total(in_whole) / kRanks, kOneStepsError / kRanks) << rank << " " << i;
    }
  }
}

// Adam would turn the least trace of an old error into a whole update.
TEST_F(Feedback, AGradientOfZerosStaysZerosAndTheErrorsWait) {
  Load(kSum, "f32[7,33,5]");
  const Tensor zeros = Tensor::Zeros({DType::kF32, {7, 33, 5}});
  for (int step = 0; step < kSteps; ++step) {
    Run();
    ASSERT_EQ(ranks.Step({{"own", zeros}}).get<Tensor>("g"), zeros);
  }
  const Tensor w = ranks.scope(1).Get("w");
  for (int i = 0; i < kElements; ++i) ASSERT_NEAR(w.at(i), -kSteps * Total(i), kOneStepsError) << i;
}

// Loss scaling relies on both.
TEST_F(Feedback, AnOverflowReachesEveryRankAndDoesNotLast) {
  Load(kSum, "f32[7,33,5]");
  for (const Attrs& outputs : Run(INFINITY)) EXPECT_FALSE(std::isfinite(outputs.get<Tensor>("g").at(0)));
  const Tensor g = Run()[0].get<Tensor>("g");
  for (int i = 0; i < kElements; ++i) ASSERT_NEAR(g.at(i), Total(i), 2 * kOneStepsError) << i;
}

}  // namespace
}  // namespace tandem
