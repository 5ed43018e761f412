// The pass, and the parts of the SDK that it is built on.
#include <gtest/gtest.h>

#include "tandem/buckets.h"
#include "tandem/compile.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

// The main program is `body`, after the inputs %x and %y (16 bytes each), %half (f16) and %big (64 bytes).
Module Parse(const std::string& body, const std::string& declarations = "") {
  return Module::Parse(Str("tandem 1\ngroup 1 = [0, 1]\n", declarations, R"(
    main {
      %x = input "x" : f32[4]
      %y = input "y" : f32[4]
      %half = input "half" : f16[4]
      %big = input "big" : f32[16]
      )",
                           body, "\n}"));
}

Compiled Fuse(const Module& module, const std::string& options = "", const std::string& communicator = "shm") {
  return Compile(module,
                 {.passes = {"fuse_all_reduce" + options}, .rank = 0, .world_size = 4, .communicator = communicator});
}

PassReport ReportOf(const Compiled& compiled) {
  return *std::find_if(compiled.passes.begin(), compiled.passes.end(),
                       [](const PassReport& report) { return report.name == "fuse_all_reduce"; });
}

// The ops after the inputs, each as its results or else its name: "a,b u output".
std::string Outline(Program program) {
  std::string text;
  for (const Op op : program.ops()) {
    if (op.is("input")) continue;
    std::string results;
    for (const Value result : op.results()) results += (results.empty() ? "" : ",") + result.name();
    text += Str(text.empty() ? "" : " ", results.empty() ? op.name() : results);
  }
  return text;
}

std::string Fused(const std::string& body, const std::string& options = "") {
  return Outline(Fuse(Parse(body), options).module.main());
}

TEST(FuseAllReduceTest, KeepsOperandsWithTheirResultsAndAttributes) {
  const Module module = Fuse(Parse(R"(
      %a, %b = all_reduce(%x, %big) {reduction = "max", ring_id = 1, stream = 1}
      %c = all_reduce(%y) {reduction = "max", ring_id = 1, stream = 1})"))
                            .module;
  const Program main = module.main();
  EXPECT_EQ(Outline(main), "a,b,c");
  const Op fused = main.Find("a").producer();
  EXPECT_EQ(fused.operands(), (Values{main.Find("x"), main.Find("big"), main.Find("y")}));
  EXPECT_EQ(fused.get<std::string>("reduction"), "max");
  EXPECT_EQ(fused.get<int>("ring_id"), 1);
  EXPECT_EQ(fused.get<int>("stream"), 1);
}

TEST(FuseAllReduceTest, MovesEarlyUsersBehindTheBucketAndNothingElse) {
  EXPECT_EQ(Fused(R"(
      %a = all_reduce(%x)
      %u = neg(%a)
      %g = exp(%y)
      %v = add(%u, %g)
      output "v" %v
      %b = all_reduce(%g)
      %w = add(%v, %b))"),
            "g a,b u v output w");
}

TEST(FuseAllReduceTest, LeavesADataParallelStepOneAllReduce) {
  const Module module = Module::Parse(R"(tandem 1
    mesh @m = [0, 1, 2, 3] as dp=4
    variable "w" : f32[3]
    variable "b" : f32[3]
    main {
      %x = input "x" {shard = @m[dp, _]} : f32[5,3]
      %w = read "w"
      %b = read "b"
      %scaled = mul(%x, %w)
      %shifted = add(%scaled, %b)
      %y = tanh(%shifted)
      %loss = reduce_sum(%y) {axes = [0, 1], keep_dims = false}
      output "loss" %loss
      %dw, %db = gradient(%loss, %w, %b)
      %next_w = sub(%w, %dw)
      assign "w" %next_w
      %next_b = sub(%b, %db)
      assign "b" %next_b
    })");
  // The last rank's shard is empty.
  for (int rank = 0; rank < 4; ++rank) {
    const Module fused = Compile(module, {.passes = {"fuse_all_reduce"}, .rank = rank}).module;
    std::vector<int> bucket_sizes;
    for (const Op op : fused.main().ops()) {
      if (op.communicates()) bucket_sizes.push_back(op.operand_count());
    }
    EXPECT_EQ(bucket_sizes, std::vector<int>{3}) << fused.ToText();
  }
}

TEST(FuseAllReduceTest, FusesTheStartupProgramToo) {
  const Module module = Parse("", R"(startup {
      %k = constant() {value = dense<f32[]>[1.0]}
      %a = all_reduce(%k)
      %b = all_reduce(%k)
    })");
  EXPECT_EQ(Outline(Fuse(module).module.startup()), "k a,b");
}

TEST(FuseAllReduceTest, ABucketHoldsUpToMaxBytes) {
  const char* three = "%a = all_reduce(%x)\n%b = all_reduce(%y)\n%c = all_reduce(%x)";
  EXPECT_EQ(Fused(three, ":max_bytes=31"), "a b c");
  EXPECT_EQ(Fused(three, ":max_bytes=32"), "a,b c");
  EXPECT_EQ(Fused(three, ":max_bytes=47"), "a,b c");
  EXPECT_EQ(Fused(three, ":max_bytes=48"), "a,b,c");
  EXPECT_EQ(Fused("%a = all_reduce(%x)\n%b = all_reduce(%big)\n%c = all_reduce(%y)", ":max_bytes=32"), "b a,c");
  EXPECT_THAT([&] { Fused(three, ":max_bytes=0"); }, FailsWith(Code::kInvalidArgument, "max_bytes"));
}

TEST(FuseAllReduceTest, LeavesWhatDiffers) {
  for (const char* other : {"all_reduce(%half)", "all_reduce(%y) {reduction = \"mean\"}",
                            "all_reduce(%y) {ring_id = 1}", "reduce_scatter(%y)"}) {
    EXPECT_FALSE(ReportOf(Fuse(Parse(Str("%a = all_reduce(%x)\n%b = ", other)))).changed) << other;
    EXPECT_EQ(Fused(Str("%a = all_reduce(%x)\n%b = ", other, "\n%c = all_reduce(%y)")), "b a,c") << other;
  }
}

TEST(FuseAllReduceTest, BucketsDoNotDependOnPlacement) {
  const Module module = Fuse(Parse("%a = all_reduce(%x) {stream = 2}\n%b = all_reduce(%y) {device = \"cpu\"}")).module;
  EXPECT_EQ(Outline(module.main()), "a,b");
  EXPECT_EQ(module.main().Find("a").producer().get<int>("stream"), 2);
  EXPECT_FALSE(module.main().Find("a").producer().has("device"));
}

// On another rank, that op may need the bucket's results.
TEST(FuseAllReduceTest, WhereRanksHaveTheirOwnTextsABucketEndsAtWhatAllItsMembersDo) {
  const auto around = [](const char* between) {
    const std::string body = Str("%a = all_reduce(%x) {ring_id = 1}\n", between, "\n%b = all_reduce(%y) {ring_id = 1}");
    return Outline(Fuse(Parse(body, "attributes {per_rank = true}\ngroup 2 = [0, 2]")).module.main());
  };
  EXPECT_EQ(around("%m = broadcast(%y) {root = 0}"), "a m b");
  EXPECT_EQ(around("send(%y) {peer = 1}"), "a send b");
  EXPECT_EQ(around("send(%y) {peer = 2}"), "send a,b");
  EXPECT_EQ(around("%m = all_reduce(%y) {ring_id = 2}"), "m a,b");
}

TEST(FuseAllReduceTest, LeavesWhatHasNoKnownSize) {
  EXPECT_EQ(Fused("%m = recv() {peer = 1, dynamic_shape = true}\n%a = all_reduce(%m)\n%b = all_reduce(%x)"), "m a b");
}

TEST(FuseAllReduceTest, ABucketEndsWhereCommunicationNeedsIt) {
  EXPECT_EQ(Fused("%a = all_reduce(%x)\n%u = neg(%a)\n%b = all_reduce(%u)\n%c = all_reduce(%y)"), "a u b,c");
  EXPECT_EQ(Fused("%a = all_reduce(%x)\n%u = neg(%a)\nsend(%u) {peer = 1}\n%b = all_reduce(%y)"), "a u send b");
}

// A member that had no part in the messages would otherwise find another bucket.
TEST(FuseAllReduceTest, OtherCommunicationKeepsItsOrderAndEndsNoBucket) {
  EXPECT_EQ(Fused(R"(
      %a = all_reduce(%x)
      send(%y) {peer = 1}
      %m = recv() {peer = 1, out_shape = [4]}
      %b = all_reduce(%m))"),
            "send m a,b");
}

TEST(FuseAllReduceTest, AUserOfTwoBucketsFollowsTheLaterOne) {
  EXPECT_EQ(Fused(R"(
      %a = all_reduce(%x)
      %p = all_reduce(%x) {ring_id = 1}
      %u = add(%a, %p)
      %v = neg(%a)
      %b = all_reduce(%y)
      %q = all_reduce(%v) {ring_id = 1})"),
            "a,b v p,q u");
}

// As when the shards that another group reduces are uneven.
TEST(FuseAllReduceTest, BucketsDoNotDependOnThoseOfAnotherGroup) {
  const auto with = [](const char* shard) {
    return Fused(Str("%a = all_reduce(%x)\n%p = all_reduce(%a) {ring_id = 1}\n%b = all_reduce(%y)\n%q = all_reduce(",
                     shard, ") {ring_id = 1}\n%c = all_reduce(%x)"),
                 ":max_bytes=64");
  };
  EXPECT_EQ(with("%y"), "a p,q b,c");
  EXPECT_EQ(with("%big"), "a p q b,c");
}

TEST(FuseAllReduceTest, LeavesGroupsThatSpanStages) {
  const char* body = R"(
      %a = all_reduce(%x)
      %b = all_reduce(%y)
      %p = all_reduce(%x) {ring_id = 1}
      %q = all_reduce(%y) {ring_id = 1})";
  const auto with = [&](const char* declarations) { return Outline(Fuse(Parse(body, declarations)).module.main()); };
  EXPECT_EQ(with("mesh @m = [0, 1, 2, 3] as pp=2, dp=2"), "a,b p,q");
  EXPECT_EQ(with("mesh @first = [0, 1] as dp=2\nmesh @last = [2, 3] as dp=2"), "a b p,q");
  EXPECT_EQ(with("attributes {pipeline = {axis = \"pp\"}}\nmesh @m = [0, 1, 2, 3] as pp=2, dp=2"), "a b p,q");
}

TEST(FuseAllReduceTest, IsExactOnlyWhereTheOrderOfSumsIsFixed) {
  const Module module = Parse("%a = all_reduce(%x)\n%b = all_reduce(%y)");
  EXPECT_EQ(ReportOf(Fuse(module)).numerics, Numerics::kExact);
  EXPECT_EQ(ReportOf(Fuse(module, "", "another")).numerics, Numerics::kReassociates);
}

TEST(FuseAllReduceTest, TakesALongChainOfUsers) {
  constexpr int kLength = 20000;
  std::string body = "%u0 = neg(%x)\n";
  for (int i = 0; i < kLength; ++i)
    body += Str("%a", i, " = all_reduce(%x)\n%u", i + 1, " = add(%u", i, ", %a", i, ")\n");
  EXPECT_EQ(Fuse(Parse(body)).module.main().Find("a0").producer().result_count(), kLength);
}

TEST(BucketsTest, ABucketAtItsFirstMemberTakesOnlyWhatNeedsNoCommunicationSince) {
  const Module module = Parse(R"(
      %early = broadcast(%x) {root = 0}
      %a = all_reduce(%x)
      %late = broadcast(%y) {root = 0}
      %u = neg(%early)
      %b = all_reduce(%u)
      %c = all_reduce(%late))");
  EXPECT_EQ(MergeIntoBuckets(module.main(), {.pass = "test", .op = "all_reduce", .place = BucketPlace::kFirst}).size(),
            1);
  EXPECT_EQ(Outline(module.main()), "early u a,b late c");
}

TEST(BucketsTest, RefusesOtherOps) {
  EXPECT_THAT([] { MergeIntoBuckets(Parse("").main(), {.pass = "test", .op = "broadcast"}); },
              FailsWith(Code::kInvalidArgument, "'broadcast' cannot be merged"));
}

TEST(ReorderTest, RefusesToReorderCommunicationOrToUntieACycle) {
  for (const auto reorder : {SinkEarlyUsers, HoistLateProducers}) {
    const Module module = Parse("%u = neg(%x)\n%a = all_reduce(%u)\n%b = all_reduce(%y)");
    const Program main = module.main();
    main.Find("u").producer().set_operand(0, main.Find("b"));
    EXPECT_THAT([&] { reorder(main); }, FailsWith(Code::kInvalidArgument, "communication must keep its order"));
    main.Find("u").producer().set_operand(0, main.Find("a"));
    EXPECT_THAT([&] { reorder(main); }, FailsWith(Code::kInvalidArgument, "each other's results"));
    EXPECT_EQ(Outline(main), "u a b");
  }
}

TEST(GroupMemberTest, CountsInTheOrderOfTheGroupAndGoesRound) {
  const Module module = Parse("", "attributes {rank = 0, world_size = 4}\ngroup 2 = [3, 2, 0]\ngroup 3 = [1, 2]");
  const GroupMember self = GroupMemberOf(module, 2);
  EXPECT_EQ(self.group_size, 3);
  EXPECT_EQ(self.position, 2);
  EXPECT_EQ(self.Neighbor(1), 0);
  EXPECT_EQ(self.Neighbor(-7), 1);
  EXPECT_THAT([&] { GroupMemberOf(module, 3); },
              FailsWith(Code::kInvalidArgument, "rank 0 has no position in group 3"));
}

}  // namespace
}  // namespace tandem
