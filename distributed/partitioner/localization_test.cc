// What one rank's program looks like, and which implementations it is made of.
#include "tandem/ops/elementwise.h"
#include "tandem/ops/reduce.h"
#include "tandem/variables.h"
#include "testing/conformance/sharding/test_helpers.h"

namespace tandem {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

constexpr const char* kPair = "mesh @m = [0, 1] as x=2\n";

std::string ImplementationOf(Op op) {
  return Str(DistributedContext::impl_type(op), " ", DistributedContext::impl_idx(op));
}

TEST(ReferenceCase, ScaleRunsOnItsShardWithNoCommunication) {
  const Module module;
  const Value x =
      ShardTensor(module.main().Input("x", {DType::kF32, {4, 4, 8}}), Mesh::Of("mesh", {{"x", 2}}), {"_", "x", "_"});
  const Value y = Scale(x, 2, 1);
  module.main().Output("y", y);
  module.main().Output("dx", Gradients(Sum(y), {x})[0]);

  const Module local = Partition(module, 0);
  const DistributedContext context(local);
  const Op scale = local.main().first().next();
  ASSERT_TRUE(local.main().first().is("input"));
  EXPECT_TRUE(scale.is("scale"));
  EXPECT_EQ(context.impl_type(scale), "scale");
  EXPECT_EQ(context.impl_idx(scale), 0);
  EXPECT_THAT(context.input_dims_mapping(scale), ElementsAre(-1, 0, -1));
  EXPECT_THAT(context.output_dims_mapping(scale), ElementsAre(-1, 0, -1));
  EXPECT_THAT(scale.result().shape(), ElementsAre(4, 2, 8));
  EXPECT_THAT(Collectives(local.main()), IsEmpty());

  ThreadRanks ranks(2);
  ranks.Load(module);
  const Tensor feed = Counting(x.type());
  const Attrs outputs = ranks.Step({{"x", feed}});
  std::vector<double> expected = feed.values();
  for (double& value : expected) value = 2 * value + 1;
  EXPECT_EQ(outputs.get<Tensor>("y").values(), expected);
  EXPECT_EQ(outputs.get<Tensor>("dx").values(), std::vector<double>(128, 2));
}

TEST(ReferenceCase, ScaleAddsItsBiasToOneAddendOfAPartialSum) {
  const Module module = ParseBody(Str(kPair, R"(main {
    %x = input "x" {shard = @m[_] partial sum(x)} : f64[1]
    %y = scale(%x) {scale = 2.0, bias = 1.0, shard = @m[_] partial sum(x)}
    output "y" %y
  })"));
  for (const int rank : {0, 1}) {
    const Module local = Partition(module, rank);
    EXPECT_THAT(Names(local.main().ops()), ElementsAre("input", "scale", "all_reduce", "output"));
    EXPECT_EQ(OpsCalled(local.main(), "scale")[0].get<double>("bias"), rank == 0 ? 1 : 0);
  }
  ThreadRanks ranks(2);
  ranks.Load(module);
  EXPECT_EQ(ranks.StepEach({{{"x", Doubles({1}, {3})}}, {{"x", Doubles({1}, {4})}}}).get<Tensor>("y").at(0), 15);
}

TEST(Implementations, AreTheOpsOwnThenElementwiseThenDefault) {
  const Module local = Partition(ParseBody(Str(kPair, R"(main {
    %ids = input "ids" {shard = @m[_]} : i64[3]
    %table = input "table" {shard = @m[x, _]} : f32[5,4]
    %w1 = input "w1" {shard = @m[_, x]} : f32[4,6]
    %w2 = input "w2" {shard = @m[x, _]} : f32[6,4]
    %w3 = input "w3" {shard = @m[_, _]} : f32[4,4]
    %a = embedding(%table, %ids)
    %b = matmul(%a, %w1)
    %c = tanh(%b)
    %d = matmul(%c, %w2)
    %e = matmul(%d, %w3)
    %logits = matmul(%e, %table) {transpose_b = true}
    %loss, %lse = cross_entropy(%logits, %ids)
    output "loss" %loss
  })")),
                                 1);
  std::vector<std::string> chosen;
  for (const char* op : {"embedding", "matmul", "tanh", "log_sum_exp"}) {
    for (const Op found : OpsCalled(local.main(), op)) chosen.push_back(ImplementationOf(found));
  }
  EXPECT_THAT(chosen, ElementsAre("embedding 0", "matmul 0", "matmul 1", "default 0", "matmul 0", "elementwise 0",
                                  "cross_entropy 0"));
  EXPECT_FALSE(Collectives(local.main()).empty());
  for (const Op op : Collectives(local.main())) {
    EXPECT_TRUE(op.is("all_reduce")) << op.name();
    EXPECT_THAT(op.get<std::string>("reason"), HasSubstr("needs"));
  }
}

TEST(Implementations, OfOutsidersComeAfterOursAndWinOnlyIfCheaper) {
  const Module local = Partition(ParseBody(Str(kPair, R"(main {
    %x = input "x" {shard = @m[x]} : f32[5]
    %tie = scale(%x) {scale = 2.0}
    %cheaper = scale(%tie) {scale = -1.0}
    output "y" %cheaper
  })")),
                                 0);
  EXPECT_EQ(ImplementationOf(local.main().Find("tie").producer()), "scale 0");
  EXPECT_EQ(ImplementationOf(local.main().Find("cheaper").producer()), "scale 2");
  EXPECT_TRUE(local.main().Find("cheaper").producer().is("neg"));
}

TEST(Implementations, MayCommunicateOnAMeshThatLeavesRanksOut) {
  const Module module = ParseBody(R"(
    mesh @a = [0, 1] as x=2
    mesh @b = [2, 3] as x=2
    main {
      %x = input "x" {shard = @a[x]} : f64[3]
      %y = acme.share(%x) {shard = @a[x]}
      %z = reshard(%y) {shard = @b[x]}
      %unfit = acme.share(%z) {shard = @b[_]}
      output "y" %y
      output "unfit" %unfit
    })");
  ThreadRanks ranks(4);
  ranks.Load(module);
  const Tensor shares = Doubles({3}, {0.125, 0.375, 0.5});
  ExpectClose(ranks.Step({{"x", Doubles({3}, {1, 3, 4})}}), {{"y", shares}, {"unfit", shares}}, 0);
  EXPECT_THAT(Names(Collectives(ranks.module(0).main())), ElementsAre("all_reduce", "send"));
  EXPECT_THAT(Names(Collectives(ranks.module(3).main())), ElementsAre("recv", "all_gather"));
  for (int rank = 0; rank < 4; ++rank) {
    EXPECT_EQ(Str(ranks.module(rank).get<std::vector<std::vector<int>>>("groups")), "[[0,1],[2,3]]");
  }
}

TEST(Localization, KeepsNamesAndTagsAndSaysWhereEachShardLies) {
  const Module local = Partition(ParseBody(R"(
    mesh @m = [0, 1, 2, 3] as x=4
    variable "w" : f32[5,2] {shard = @m[x, _], trainable = true}
    main {
      %w = read "w"
      %y = exp(%w) {loc = "model.cc:7", scope = "block0", role = "update", acme.note = 1} : f32[5,2] {acme.mark = 2}
      assign "w" %y
    })"),
                                 3);
  const Value y = local.main().Find("y");
  for (const Value value : {y, local.FindVariable("w")}) {
    EXPECT_THAT(value.shape(), ElementsAre(0, 2));
    EXPECT_THAT(value.get<Shape>("global_shape"), ElementsAre(5, 2));
    EXPECT_THAT(value.get<Shape>("offsets"), ElementsAre(5, 0));
    EXPECT_EQ(ShardingOf(value), "m[x,_]");
  }
  EXPECT_TRUE(local.FindVariable("w").get<bool>("trainable"));
  EXPECT_EQ(y.get<int>("acme.mark"), 2);
  const Attrs attrs = y.producer().attrs();
  EXPECT_EQ(Str(attrs.get<std::string>("loc"), attrs.get<std::string>("scope"), attrs.get<std::string>("role"),
                attrs.get<int>("acme.note")),
            "model.cc:7block0update1");
}

std::vector<std::string> OpsOfRankZero(const std::string& ops) {
  const Module local = Partition(ParseBody(Str(kPair, R"(main {
    %p = input "p" {shard = @m[_] partial sum(x)} : f32[4]
    %q = input "q" {shard = @m[_] partial sum(x)} : f32[4]
    %r = input "r" {shard = @m[_]} : f32[4]
    )",
                                               ops, "\noutput \"y\" %y\n}")),
                                 0);
  std::vector<std::string> names = Names(local.main().ops());
  std::erase_if(names, [](const std::string& name) { return name == "input" || name == "output"; });
  return names;
}

TEST(PartialSums, TravelOnlyWhereThatSavesCommunication) {
  EXPECT_THAT(OpsOfRankZero("%a = mul(%p, %r)\n%y = add(%a, %q)"), ElementsAre("mul", "add", "all_reduce"));
  EXPECT_THAT(OpsOfRankZero("%y = reduce_sum(%p) {axes = [0]}"), ElementsAre("reduce_sum", "all_reduce"));
  EXPECT_THAT(OpsOfRankZero("%y = mul(%p, %r)"), ElementsAre("all_reduce", "mul"));
  EXPECT_THAT(OpsOfRankZero("%y = add(%p, %r)"), ElementsAre("all_reduce", "add"));
  EXPECT_THAT(OpsOfRankZero("%y = mul(%p, %p)"), ElementsAre("all_reduce", "mul"));
  EXPECT_THAT(OpsOfRankZero("%a = exp(%p)\n%y = mul(%a, %p)"), ElementsAre("all_reduce", "exp", "mul"));
}

TEST(Steps, EachPrintsAModuleFromWhichCompilationGoesOn) {
  const Module module = ParseBody(Str(kPair, R"(main {
    %x = input "x" {shard = @m[x, _]} : f32[5,3]
    %mean = reduce_mean(%x) {axes = [0]}
    %y = exp(%x) {shard = @m[_, x]}
    output "mean" %mean
    output "y" %y
  })"));
  const Module explicit_reshards = InsertReshards(Module::Parse(Complete(module).ToText()));
  EXPECT_THAT(OpsCalled(explicit_reshards.main(), "reshard"), SizeIs(2));
  const Module resumed = Partition(Module::Parse(explicit_reshards.ToText()), 0);
  EXPECT_EQ(Names(resumed.main().ops()), Names(Partition(module, 0).main().ops()));
}

}  // namespace
}  // namespace tandem
