// The measured rule, on one set of live workers.
#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "absl/strings/str_split.h"
#include "check/api/check.h"
#include "check/report/verdict_text.h"
#include "tandem/embed.h"
#include "testing/faults/rows.h"
#include "testing/support/matchers.h"

namespace tandem::harness {

void PrintTo(const CheckResult& result, std::ostream* out) { *out << VerdictText(result); }

namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;

constexpr const char* kWeight = "transformer.h.0.mlp.c_fc.weight";

MATCHER_P(Is, verdict, ToString(verdict)) { return arg.verdict == verdict; }
MATCHER_P(Says, text, text) { return VerdictText(arg).find(text) != std::string::npos; }
MATCHER_P3(Blames, pass, op, tensor, Str(pass, ", ", op, ", ", tensor)) {
  return arg.verdict == Verdict::kDifferent && arg.blame->pass == pass && arg.blame->op == op &&
         arg.blame->tensor == tensor;
}

// Its ReLUs have ties to break if the batch is large.
constexpr const char* kReluNetwork = R"(tandem 1
variable "w" : f32[16,64] {trainable = true}
variable "v" : f32[64,4] {trainable = true}
startup {
  %state = input "random_state" : i64[2]
  %w = random_normal(%state) {shape = [16, 64], dtype = "f32", key = 0, mean = 0.0, stddev = 0.25}
  %v = random_normal(%state) {shape = [64, 4], dtype = "f32", key = 1, mean = 0.0, stddev = 0.125}
  assign "w" %w
  assign "v" %v
}
main {
  %x = input "x" : f32[?,16]
  %w = read "w"
  %v = read "v"
  %h = matmul(%x, %w)
  %a = relu(%h)
  %y = matmul(%a, %v)
  %square = mul(%y, %y)
  %loss = reduce_mean(%square) {axes = [0, 1]}
  output "loss" %loss
  %w.grad, %v.grad = gradient(%loss, %w, %v)
  %w.next = sgd(%w, %w.grad) {lr = 0.1, role = "update"}
  %v.next = sgd(%v, %v.grad) {lr = 0.1, role = "update"}
  assign "w" %w.next
  assign "v" %v.next
})";

class Verdicts : public ::testing::Test {
 protected:
  static void SetUpTestSuite() {
    static const Context context{InstalledWorker()};
    launcher = new Launcher(context, {.temporary_folder = ::testing::TempDir()});
  }
  static void TearDownTestSuite() { delete launcher; }

  Verdicts() {
    options.plugins = {"testing/harness/tests/numerics.so"};
    options.default_seed = 1;
    options.model = "mlp";
    options.ranks = 2;
    options.steps = 2;
  }

  CheckResult Judge(std::vector<std::string> passes) {
    options.passes = std::move(passes);
    return CheckCase(judged, *launcher, Depth::kBlame);
  }

  void UseModule(const std::string& text, const Shape& x_shape) {
    LoadPlugin(options.plugins[0]);
    std::mt19937_64 generator(options.seed.value_or(1));
    std::vector<double> x(ElementCount(x_shape));
    for (double& element : x) element = std::ldexp(static_cast<double>(generator() >> 40), -23) - 1;
    judged.modules = {Module::Parse(text)};
    judged.feeds = {{{{"x", Tensor::FromValues({DType::kF32, x_shape}, x)}}}};
  }

  static inline Launcher* launcher = nullptr;
  Case judged;
  Request& options = judged.options;
};

// The op planted.fragile takes only the multiples of 1/4 that it is fed here, and the pass planted.mend removes it.
class FragileReference : public Verdicts {
 protected:
  CheckResult JudgeWhereItFails(const std::string& when, const std::string& how, double error) {
    options.plugins = {"testing/harness/tests/planted.so"};
    LoadPlugin(options.plugins[0]);
    judged.modules = {
        Module::Parse(Str("tandem 1 main { %x = input \"x\" : f32[4]\n%y = planted.fragile(%x) {when = \"", when,
                          "\", how = \"", how, "\"}\noutput \"y\" %y }"))};
    judged.feeds = {{{{"x", Tensor::Of<float>({4}, {0.25, 0.5, 0.75, 1.25})}}}};
    return Judge({Str("planted.mend:by=", 1 + error)});
  }
};

TEST_F(FragileReference, AFailureInARerunIsNotBlamedOnThePass) {
  EXPECT_THAT([&] { JudgeWhereItFails("jittered", "throw", 1e-3); },
              FailsWith(Code::kInternal, "the side without the passes failed", "this kernel gives up"));
  EXPECT_THAT([&] { JudgeWhereItFails("jittered", "crash", 1e-3); },
              FailsWith(Code::kInternal, "came from outside", "measuring rounding without the passes"));
}

TEST_F(FragileReference, TheVerdictIsReachedAgainWithoutAFloat64RunThatFails) {
  for (const char* how : {"throw", "crash"}) {
    EXPECT_THAT(JudgeWhereItFails("float64", how, 1e-7),
                AllOf(Is(Verdict::kSame), Says("does without float64 runs, as one failed")));
    EXPECT_THAT(JudgeWhereItFails("float64", how, 1e-3), AllOf(Is(Verdict::kDifferent), Says("pass: planted.mend")));
  }
}

TEST_F(Verdicts, WordsInAnErrorDecideNothing) {
  options.plugins = {"testing/harness/tests/planted.so"};
  const CheckResult result = Judge({"planted.misbehave:how=mislead"});
  EXPECT_THAT(result, AllOf(Is(Verdict::kFailed), Says("pass: planted.misbehave")));
  EXPECT_THAT(result.notes, ::testing::IsEmpty());
}

TEST_F(Verdicts, ReorderedSumsAreRounding) {
  const CheckResult result = Judge({"numerics.split_sums"});
  ASSERT_THAT(result, AllOf(Is(Verdict::kSame), Says("1 output, 6 gradients, 19 variables over 2 steps")));
  EXPECT_EQ(result.rule, "measured");
  EXPECT_FALSE(result.bit_exact);
  EXPECT_GT(result.margin.value().share(), 0);
  EXPECT_LT(result.unsharded.value().share(), 1);
  EXPECT_EQ(result.by_step.size(), 2);
}

TEST_F(Verdicts, APassThatSaysItIsExactMustKeepEveryBitBesideALooserOneToo) {
  EXPECT_THAT(Judge({"numerics.split_sums_exactly"}), AllOf(Is(Verdict::kDifferent), Says("every bit")));
  EXPECT_EQ(Judge({"numerics.split_sums_exactly", "numerics.unfuse"}).blame.value().pass,
            "numerics.split_sums_exactly");
}

TEST_F(Verdicts, AHundredthOfAPercentInOneGradientIsCaughtInTheGraphAndInAKernelAlone) {
  options.model = "gpt";
  const std::string gradient = Str(kWeight, ".grad");
  const CheckResult graph = Judge({"numerics.skew:value=" + gradient});
  EXPECT_THAT(graph, AllOf(Blames("numerics.skew", "scale", gradient), Says("the bound 'meaning'")));
  const CheckResult kernel = Judge({"numerics.skew:op=numerics.copy,value=" + gradient});
  EXPECT_THAT(kernel, AllOf(Blames("numerics.skew", "numerics.copy", gradient), Says("the bound 'kernels'")));
  options.measured = false;
  EXPECT_THAT(Judge({"numerics.skew:value=" + gradient}), Is(Verdict::kSame));
}

TEST_F(Verdicts, BlameNamesThePassInAPipelineAndTheFirstValue) {
  const CheckResult result =
      Judge({"numerics.split_sums", "numerics.skew:value=block0,rank=1,by=1.01", "fuse_all_reduce"});
  ASSERT_THAT(result, Blames("numerics.skew", "scale", "block0"));
  const Blame& blame = *result.blame;
  EXPECT_EQ(blame.rank, 1);
  EXPECT_EQ(blame.step, 0);
  EXPECT_THAT(blame.location, HasSubstr("mlp.cc:"));
  EXPECT_GE(blame.element.value().at(0), 8) << "rank 1 has the second half of the rows";
  EXPECT_NEAR(blame.on / blame.off, 1.01, 1e-6);
  EXPECT_THAT(blame.ir_before, HasSubstr("> %block0 = gelu("));
  EXPECT_THAT(blame.ir_after, HasSubstr("> %block0 = scale("));
  EXPECT_LE(std::ranges::count(VerdictText(result), '\n'), 24);
}

TEST_F(Verdicts, AWrongUpdateIsCaughtAtItsOwnStep) {
  options.steps = 1;
  const CheckResult result = Judge({"numerics.split_sums", "numerics.skew_rate"});
  EXPECT_THAT(result, AllOf(Says("the bound 'optimizer'"), Says("pass: numerics.skew_rate"), Says("from adamw")));
  options.optimizer = "sgd";
  EXPECT_THAT(Judge({"numerics.skew_rate"}), Says("times the bound 'optimizer'"));
}

TEST_F(Verdicts, ReplicasMustNotPartEvenByRounding) {
  EXPECT_THAT(Judge({"numerics.skew:value=fc0.weight.next,rank=1,by=1.0000002"}),
              AllOf(Is(Verdict::kDifferent), Says("'fc0.weight' on rank 1"), Says("replicas have parted")));
}

TEST_F(Verdicts, AFaultThatFetchingHidesIsCaught) {
  EXPECT_THAT(Judge({"numerics.skew:value=fc0.weight.grad,hides=true,by=1.01"}),
              AllOf(Blames("numerics.skew", "scale", "fc0.weight.grad"), Says("not fetched")));
  EXPECT_THAT(Judge({"numerics.skew:value=fc0.weight.grad,hides=true,by=1.0000001"}), Is(Verdict::kSame));
}

TEST_F(Verdicts, OneWrongElementOfAWeightIsNoOutlier) {
  const std::string tail = "numerics.skew:value=fc1.weight.next,op=numerics.tail,hides=true,hidden_by=fc1.weight.grad";
  EXPECT_THAT(Judge({tail + ",by=0.5"}), AllOf(Is(Verdict::kDifferent), Says("'fc1.weight'"), Says("not fetched")));
  // Without state, an optimizer flips no steps, so even an error within one step counts.
  UseModule(kReluNetwork, {8, 16});
  EXPECT_THAT(Judge({"numerics.skew:value=w.next,op=numerics.tail,hides=true,hidden_by=w.grad,by=0.0005"}),
              AllOf(Is(Verdict::kDifferent), Says("'w'"), Says("not fetched")));
}

TEST_F(Verdicts, MeasuringRoundingLeavesIndicesAlone) {
  UseModule(R"(tandem 1
    main {
      %x = input "x" : f32[512,4]
      %positions = iota() {shape = [512], dtype = "f32", axis = 0}
      %ids = cast(%positions) {dtype = "i64"}
      %rows = embedding(%x, %ids)
      %y = matmul(%rows, %x) {transpose_a = true}
      output "y" %y
    })",
            {512, 4});
  options.ranks = 1;
  EXPECT_THAT(Judge({"amp"}), Is(Verdict::kSame));
}

TEST_F(Verdicts, WholeNumbersMayBeFoldedInLowPrecision) {
  UseModule(R"(tandem 1
    main {
      %x = input "x" : f32[1000,4]
      %row = iota() {shape = [1, 1000], dtype = "f32", axis = 1}
      %y = matmul(%row, %x)
      output "y" %y
    })",
            {1000, 4});
  options.ranks = 1;
  EXPECT_THAT(Judge({"amp", "fold_constants"}), Is(Verdict::kSame));
}

TEST_F(Verdicts, AMismatchInTheBaseThatFetchingHidesIsNotBlamedOnThePass) {
  options.base_passes = {"numerics.skew:value=fc0.weight.grad,op=all_reduce,rank=1,hides=true"};
  const auto judge = [&] { Judge({"numerics.split_sums"}); };
  EXPECT_THAT(judge, ::testing::ThrowsMessage<Error>(HasSubstr("without the passes, the ranks cannot communicate")));
}

TEST_F(Verdicts, AWrongShardingRuleShowsAgainstTheUnshardedRun) {
  UseModule(R"(tandem 1
    mesh @m = [0, 1] as dp=2
    main {
      %x = input "x" {shard = @m[dp, _]} : f32[5,3]
      %dead = neg(%x)
      %centred = numerics.centre(%x)
      %y = exp(%centred)
      output "y" %y
    })",
            {5, 3});
  EXPECT_THAT(Judge({"dce"}), Blames("partition", "numerics.centre", "centred"));
  EXPECT_THAT(Judge({}), Is(Verdict::kDifferent));
  options.unsharded = false;
  EXPECT_THAT(Judge({"dce"}), Is(Verdict::kSame));
}

TEST_F(Verdicts, ARaceOnSimIsCaught) {
  options.device = "sim";
  options.model = "mlp:train=false";
  options.ranks = 1;
  options.schedules = 200;
  const CheckResult result = Judge({"numerics.race"});
  ASSERT_THAT(result, Is(Verdict::kDifferent));
  EXPECT_EQ(result.blame->op, "matmul");
  options.schedules = 0;
  EXPECT_THAT(Judge({"numerics.split_sums"}), Is(Verdict::kSame));
}

TEST_F(Verdicts, WhatDoesNotFitOrCannotWidenIsDoneWithoutAndSaid) {
  options.base_passes = {"numerics.skew:op=numerics.narrow,value=block0"};
  const CheckResult narrow = Judge({"numerics.split_sums"});
  EXPECT_THAT(narrow, AllOf(Is(Verdict::kSame), Says("numerics.narrow has neither a float64 kernel")));
  options.base_passes = {};
  options.memory = 1000;
  EXPECT_THAT(Judge({"numerics.split_sums"}),
              AllOf(Is(Verdict::kSame), Says("without float64 runs"), Says("without an unsharded run")));
  EXPECT_THAT(Judge({"numerics.skew:value=fc1.weight.grad"}), Blames("numerics.skew", "scale", "fc1.weight.grad"));
}

TEST_F(Verdicts, ATieThatRoundingBreaksIsNoFaultAndHidesNone) {
  // The first column of h is 0 in exact arithmetic, so its one row that is not all zeros has a sign by chance.
  const std::string text = R"(tandem 1
    main {
      %x = input "x" : f32[64,6]
      %first = constant() {value = dense<f32[6,1]>[0.1, 0.2, 0.7, -0.1, -0.2, -0.7]}
      %h = matmul(%x, %first)
      %a = relu(%h)
      %loss = reduce_sum(%a) {axes = [0, 1]}
      %dx = gradient(%loss, %x)
      output "dx" %dx
    })";
  options.ranks = options.steps = 1;
  UseModule(text, {64, 6});
  const Tensor x = judged.feeds[0][0].get<Tensor>("x");
  int flips = 0;
  for (int row = 0; row < 16; ++row) {
    const Tensor tied = x.Block({0, 0}, x.shape());
    std::copy_n(x.data<float>() + 6 * row, 3, tied.data<float>() + 6 * row + 3);
    judged.feeds[0][0].set("x", tied);
    const CheckResult result = Judge({"numerics.split_sums"});
    EXPECT_THAT(result, Is(Verdict::kSame));
    flips += result.bit_exact ? 0 : 1;
    EXPECT_THAT(Judge({"numerics.skew:value=dx"}), Is(Verdict::kDifferent));
  }
  EXPECT_GT(flips, 0);
}

TEST_F(Verdicts, LowerPrecisionHidesNoFaultInTheGraph) {
  EXPECT_THAT(Judge({"amp", "numerics.skew:value=fc1.weight.grad"}),
              Blames("numerics.skew", "scale", "fc1.weight.grad"));
}

TEST_F(Verdicts, LowerPrecisionOnBothSidesHidesNoFaultInTheGraph) {
  options.base_passes = {"amp"};
  EXPECT_THAT(Judge({"numerics.skew:value=fc1.weight.grad"}), Blames("numerics.skew", "scale", "fc1.weight.grad"));
  EXPECT_THAT(Judge({"numerics.split_sums"}), Is(Verdict::kSame));
}

TEST_F(Verdicts, AQuantisedNumberMayFallIntoTheNextStepOnlyFromItsEdge) {
  options.ranks = options.steps = 1;
  // Whole numbers less `units` in their last place, which a factor of two units more takes over the edge.
  const auto judge = [&](int units) {
    UseModule(R"(tandem 1
      main {
        %x = input "x" : f32[64]
        %h = abs(%x)
        %y = floor(%h)
        output "y" %y
      })",
              {64});
    std::vector<double> x(64);
    for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<double>(i + 1) * (1 - units * 0x1p-24);
    judged.feeds[0][0].set("x", Tensor::FromValues({DType::kF32, {64}}, x));
    return Judge({Str("numerics.skew:value=h,by=", 1 + (units + 2) * 0x1p-24)});
  };
  // The first draws of the noise move a number by 2 units at most.
  const CheckResult near = judge(6);
  EXPECT_THAT(near, Is(Verdict::kSame));
  EXPECT_FALSE(near.bit_exact);
  EXPECT_THAT(judge(60), Is(Verdict::kDifferent));
}

TEST_F(Verdicts, ADroppedAssignmentIsBlamedOnItself) {
  const CheckResult result = Judge({"numerics.forget:variable=fc1.bias"});
  ASSERT_THAT(result, Blames("numerics.forget", "assign", "fc1.bias"));
  EXPECT_THAT(result.blame->ir_before, HasSubstr("> assign \"fc1.bias\""));
}

TEST_F(Verdicts, AStepThatOverflowsMayBeSkipped) {
  options.steps = 6;
  EXPECT_THAT(Judge({"amp:dtype=float16,init_scale=1048576"}), AllOf(Is(Verdict::kSame), Says("skipped")));
  options.steps = 2;
  EXPECT_THAT(Judge({"amp:dtype=float16,init_scale=16777216"}),
              AllOf(Is(Verdict::kUntested), Says("overflowed at every step")));
}

TEST_F(Verdicts, AMasksHugeNumbersDrownNothing) {
  options.ranks = 1;
  UseModule(R"(tandem 1
    main {
      %x = input "x" : f32[8,3]
      %h = exp(%x)
      %y = pad(%h) {axis = 1, before = 0, after = 1, value = -1e9}
      output "y" %y
    })",
            {8, 3});
  EXPECT_THAT(Judge({"numerics.skew:value=h"}), Blames("numerics.skew", "scale", "h"));
  EXPECT_THAT(Judge({"numerics.skew:value=h,by=1.0000001"}), Is(Verdict::kSame));
}

TEST_F(Verdicts, FusionsInTheBaseDoNotHideTheBlamedValue) {
  options.optimize = true;
  EXPECT_THAT(Judge({"numerics.skew:value=fc1.weight.grad"}), Blames("numerics.skew", "scale", "fc1.weight.grad"));
}

TEST_F(Verdicts, NanOnBothSidesShowsNothingUnlessItIsMeant) {
  options.ranks = 1;
  UseModule("tandem 1\nmain {\n %x = input \"x\" : f32[8]\n %d = neg(%x)\n %y = log(%x)\n output \"y\" %y\n}", {8});
  EXPECT_THAT(Judge({"dce"}), AllOf(Is(Verdict::kUntested), Says("NaN on both sides")));
  options.tolerance.equal_nan = true;
  EXPECT_THAT(Judge({"dce"}), Is(Verdict::kSame));
}

struct Sound {
  // Empty for kReluNetwork.
  std::string model;
  std::string mesh;
  std::vector<std::string> passes;
  // More options, as the command line spells them.
  std::vector<std::pair<std::string, std::string>> flags = {};
};

constexpr const char* kSmallSizes = "width=16,heads=4,sequence=8,vocabulary=32";

// The correct twin of a planted fault, where the fault is caught.
Sound TwinOf(const faults::Row& row) {
  const std::vector<std::string> words = absl::StrSplit(row.setting, ' ');
  Sound twin{words[0].starts_with("gpt:") ? Str(words[0], ",", kSmallSizes) : words[0],
             "dp=1",
             {Str("faults.", row.pass, ":sound=true")}};
  for (size_t i = 1; i < words.size(); i += 2) twin.flags.emplace_back(words[i], words.at(i + 1));
  return twin;
}

void ApplyFlag(const std::string& flag, const std::string& value, Request& options) {
  const std::map<std::string, std::function<void()>> setters = {
      {"--ranks", [&] { options.mesh = "dp=" + value; }},
      {"--mesh", [&] { options.mesh = value; }},
      {"--shard", [&] { options.shards.push_back(value); }},
      {"--micro-batches", [&] { options.micro_batches = std::stoi(value); }},
      {"--optimizer", [&] { options.optimizer = value; }},
      {"--base-pass", [&] { options.base_passes.push_back(value); }},
      {"--device", [&] { options.device = value; }}};
  setters.at(flag)();
}

std::vector<Sound> SoundCases() {
  const std::string mlp = "mlp:width=16,features=8,batch=7";
  const std::string sizes = Str(":layers=1,batch=3,", kSmallSizes);
  return {{mlp, "dp=2", {"numerics.split_sums"}},
          {mlp, "pp=2", {"numerics.unfuse"}},
          {mlp, "dp=2", {"amp"}},
          {mlp, "dp=1", {"amp:dtype=float16"}},
          {mlp, "dp=2", {"gradient_merge:k=2"}},
          {mlp + ",dtype=f64", "dp=1", {"numerics.split_sums"}},
          {mlp + ",dropout=0.1,optimizer=momentum", "tp=2", {"numerics.split_sums", "numerics.unfuse"}},
          {mlp + ",optimizer=adamw:max_grad_norm=0.1", "dp=2", {"shard_optimizer:stage=3"}},
          {"", "dp=1", {"numerics.split_sums"}},
          {"", "dp=1", {"amp"}},
          {"gpt" + sizes, "dp=2", {"numerics.split_sums"}},
          {"gpt" + sizes, "dp=1", {"amp"}},
          {"gpt" + sizes + ",plain_ops=true", "dp=1", {"fuse_attention", "fuse_norm", "fuse_gelu"}},
          {"llama" + sizes, "tp=2", {"numerics.unfuse"}},
          {"llama" + sizes, "dp=1", {"amp", "fuse_elementwise"}}};
}

// SOAK_RUNS sets the number of runs, as the target `soak` does, and makes every other one a planted fault's twin. Each
// has a seed of its own. SOAK_FIRST skips that many runs, so that processes can share them out.
TEST_F(Verdicts, SoundPassesRaiseNoAlarm) {
  const std::vector<Sound> cases = SoundCases();
  const char* given = std::getenv("SOAK_RUNS");
  const auto runs = static_cast<int>(given == nullptr ? cases.size() : std::stoul(given));
  options.ranks = 0;
  options.threads = 1;
  if (given != nullptr) options.plugins.emplace_back("testing/faults/planted_faults.so");
  const Request common = options;
  std::map<std::string, double> largest;
  const char* first = std::getenv("SOAK_FIRST");
  for (int run = first == nullptr ? 0 : std::stoi(first); run < runs; ++run) {
    const size_t turn = given == nullptr ? run : run / 2;
    const bool is_twin = given != nullptr && run % 2 == 1;
    const Sound sound = is_twin ? TwinOf(faults::kRows[turn % std::size(faults::kRows)]) : cases[turn % cases.size()];
    judged = {common};
    options.seed = run + 1;
    options.model = sound.model;
    options.mesh = sound.mesh;
    for (const auto& [flag, value] : sound.flags) ApplyFlag(flag, value, options);
    if (sound.model.empty()) UseModule(kReluNetwork, {2048, 16});
    SCOPED_TRACE(Str(sound.model, " on ", sound.mesh, " with ", sound.passes));
    const CheckResult result = Judge(sound.passes);
    EXPECT_THAT(result, Is(Verdict::kSame));
    EXPECT_THAT(result.notes, ::testing::Not(Contains(HasSubstr("does without"))));
    for (const std::optional<ErrorPoint>& point : {result.margin, result.unsharded}) {
      if (point) largest[point->test] = std::max(largest[point->test], point->share());
    }
  }
  for (const auto& [test, share] : largest) std::printf("%d runs: at most %.3g of '%s'\n", runs, share, test.c_str());
}

}  // namespace
}  // namespace tandem::harness
