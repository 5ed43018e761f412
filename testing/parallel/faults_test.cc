// Faults that other systems shipped, on shards, partial sums, tied weights and random numbers.
#include <algorithm>

#include "tandem/ops/elementwise.h"
#include "tandem/ops/random.h"
#include "testing/conformance/sharding/test_helpers.h"

namespace tandem {
namespace {

using ::testing::ElementsAre;

// The output "y" of a module whose input "x" is fed one tensor for each rank.
std::vector<double> Y(const std::string& text, const std::vector<Tensor>& x) {
  ThreadRanks ranks(static_cast<int>(x.size()));
  ranks.Load(ParseBody(text));
  std::vector<Attrs> feeds;
  feeds.reserve(x.size());
  for (const Tensor& tensor : x) feeds.push_back({{"x", tensor}});
  return ranks.StepEach(feeds).get<Tensor>("y").values();
}

Tensor One(double value) { return Doubles({}, {value}); }

TEST(Faults, AMeanWeighsUnevenAndEmptyShards) {
  const auto mean = [](const std::vector<double>& values) {
    const Tensor x = Doubles({std::ssize(values)}, values);
    return Y(Str("mesh @m = [0, 1] as x=2\nmain {\n%x = input \"x\" {shard = @m[x]} : ", x.type(),
                 "\n%y = reduce_mean(%x) {axes = [0]}\noutput \"y\" %y\n}"),
             {x, x});
  };
  EXPECT_THAT(mean({1, 2, 3, 4, 10}), ElementsAre(4));
  EXPECT_THAT(mean({7}), ElementsAre(7));
}

TEST(Faults, EachMicroBatchHasItsOwnSize) {
  ThreadRanks ranks(2);
  ranks.Load(ParseBody(R"(
    attributes {pipeline = {axis = "pp", cuts = ["h"], micro_batches = 2}}
    mesh @m = [0, 1] as pp=2
    main {
      %x = input "x" : f64[5,1]
      %h = neg(%x)
      %y = scale(%h) {scale = 2.0}
      output "y" %y
    })"));
  std::vector<int64_t> rows;
  for (const Op recv : OpsCalled(ranks.module(1).main(), "recv")) rows.push_back(recv.result().dim(0));
  EXPECT_THAT(rows, ElementsAre(3, 2));
  EXPECT_THAT(ranks.Step({{"x", Doubles({5, 1}, {1, 2, 3, 4, 5})}}).get<Tensor>("y").values(),
              ElementsAre(-2, -4, -6, -8, -10));
}

TEST(Faults, AConstantIsAddedToAPartialSumOnce) {
  for (const char* op :
       {"scale(%x) {scale = 1.0, bias = 10.0", "add(%x, %ten) {acme.note = 0", "sub(%x, %minus) {acme.note = 0"}) {
    for (const char* wish : {"}", ", shard = @m[] partial sum(x)}"}) {
      EXPECT_THAT(Y(Str(R"(mesh @m = [0, 1] as x=2
        main {
          %x = input "x" {shard = @m[] partial sum(x)} : f64[]
          %ten = fill_constant() {shape = [], dtype = "f64", value = 10.0}
          %minus = neg(%ten)
          %y = )",
                        op, wish, "\noutput \"y\" %y\n}"),
                    {One(3), One(4)}),
                  ElementsAre(17))
          << op << wish;
    }
  }
}

TEST(Faults, EveryPartialAxisIsReduced) {
  for (const char* goal : {"@m[_]", "@m[x]", "@m[y]", "@m[y+x]", "@m[_] partial sum(y)"}) {
    std::vector<Tensor> addends;
    for (const double addend : {1, 2, 3, 4}) addends.push_back(Doubles({2}, {addend, addend}));
    EXPECT_THAT(Y(Str(R"(mesh @m = [0, 1, 2, 3] as x=2, y=2
      main {
        %x = input "x" {shard = @m[_] partial sum(x, y)} : f64[2]
        %y = reshard(%x) {shard = )",
                      goal, "}\noutput \"y\" %y\n}"),
                  addends),
                ElementsAre(10, 10))
        << goal;
  }
}

TEST(Faults, TheGradientOfAReductionIsNotReducedAgain) {
  EXPECT_THAT(Y(R"(mesh @m = [0, 1] as x=2
    main {
      %p = input "x" {shard = @m[] partial sum(x)} : f64[]
      %sum = reshard(%p) {shard = @m[]}
      %loss = scale(%sum) {scale = 3.0}
      %y = gradient(%loss, %p)
      output "y" %y
    })",
                {One(1), One(2)}),
              ElementsAre(3));
}

// The first stage's gradients are 1 and 3, and the last stage's 10 and 30.
TEST(Faults, ATiedWeightsGradientsAreSummedOverStagesAndAveragedOverReplicas) {
  ThreadRanks ranks(4);
  ranks.Load(ParseBody(R"(
    attributes {pipeline = {axis = "pp", cuts = ["h"]}}
    mesh @m = [0, 1, 2, 3] as dp=2, pp=2
    variable "w" : f64[] {trainable = true}
    startup {
      %zero = fill_constant() {shape = [], dtype = "f64", value = 0.0}
      assign "w" %zero
    }
    main {
      %first = input "first" {shard = @m[dp]} : f64[2]
      %last = input "last" {shard = @m[dp]} : f64[2]
      %w = read "w"
      %h = mul(%first, %w)
      %tied = mul(%last, %w)
      %sum = add(%h, %tied)
      %loss = reduce_mean(%sum) {axes = [0]}
      %g = gradient(%loss, %w)
      %next = sub(%w, %g)
      assign "w" %next
      output "g" %g
    })"));
  const Attrs outputs = ranks.Step({{"first", Doubles({2}, {1, 3})}, {"last", Doubles({2}, {10, 30})}});
  EXPECT_EQ(outputs.get<Tensor>("g").at(0), 22);
  EXPECT_EQ(ranks.Variables().get<Tensor>("w").at(0), -22);
  EXPECT_EQ(OpsCalled(ranks.module(1).main(), "input").size(), 1) << "the last stage must use the weight itself";
}

// ThreadRanks fails unless the copies on the ranks of `tp` are equal.
TEST(Faults, DropoutMasksAreSharedWithinTensorParallelGroupsAndNotAcrossReplicas) {
  const auto masks = [](int count, const Mesh& mesh) {
    const Module module;
    const Value ones = ShardTensor(Ones(module.main(), {DType::kF64, {2, 64}}), mesh, {"dp", "_"});
    module.main().Output("y", Dropout(ones, 0.5));
    ThreadRanks ranks(count);
    ranks.Load(module);
    EXPECT_TRUE(Collectives(ranks.module(0).main()).empty());
    return ranks.Step().get<Tensor>("y");
  };
  const Tensor split = masks(4, Mesh::Of("m", {{"dp", 2}, {"tp", 2}}));
  EXPECT_NE(split.Block({0, 0}, {1, 64}).values(), split.Block({1, 0}, {1, 64}).values());
  EXPECT_EQ(split.values(), masks(1, Mesh::Of("m", {{"dp", 1}})).values());
}

}  // namespace
}  // namespace tandem
