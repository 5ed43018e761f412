// Every reshard, from an input with one sharding to a `reshard` op with another.
#include <algorithm>

#include "testing/conformance/sharding/test_helpers.h"

namespace tandem {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

Value AddReshard(Value x, const Sharding& to) {
  const Value y = x.program().Create("reshard", {x}).result();
  y.set("shard", to.ToAttr());
  return y;
}

// With sums, and with maxima and minima.
std::vector<Sharding> Shardings(const Mesh& mesh, int rank, const std::vector<std::string>& reductions) {
  std::vector<Sharding> all;
  for (Sharding sharding : AllShardings(mesh, rank, /*with_partial=*/true)) {
    for (size_t i = 0; i < (sharding.partial.empty() ? 1 : reductions.size()); ++i) {
      sharding.reduction = reductions[i];
      all.push_back(sharding);
    }
  }
  return all;
}

// Each pair has an input of its own, so that no reshard borrows from another.
void ExpectEveryReshardKeepsTheValue(const Mesh& source, const Mesh& target, const Shape& shape,
                                     const std::vector<std::string>& reductions = {"sum"}) {
  const int count = 1 + std::max(std::ranges::max(source.ranks), std::ranges::max(target.ranks));
  const Tensor whole = Counting({DType::kF32, shape}, 1);
  const std::vector<Sharding> goals = Shardings(target, whole.type().rank(), reductions);
  ThreadRanks ranks(count);
  for (const Sharding& from : Shardings(source, whole.type().rank(), reductions)) {
    const Module module;
    AddMesh(module, source);
    AddMesh(module, target);
    std::vector<Attrs> feeds(count);
    for (const Sharding& to : goals) {
      const Value x = module.main().Input("for " + ToString(to), whole.type());
      x.set("shard", from.ToAttr());
      module.main().Output(ToString(to), AddReshard(x, to));
      for (int i = 0; i < std::ssize(source.ranks); ++i)
        feeds[source.ranks[i]].set(x.name(), FeedFor(whole, from, source, i));
    }
    ranks.Load(module);
    const Attrs outputs = ranks.StepEach(feeds);
    ASSERT_EQ(outputs.size(), goals.size());
    for (const auto& [to, value] : outputs) {
      ASSERT_EQ(value.AsTensor().values(), whole.values()) << Str(shape, " from ", from, " to ", to);
    }
  }
}

TEST(Reshard, OnOneAxisWithEvenUnevenAndEmptyShards) {
  for (const int size : {2, 3, 4}) {
    const Mesh mesh = Mesh::Of("m", {{"x", size}});
    for (const Shape& shape : std::vector<Shape>{{}, {12, 12}, {5, 7, 1}, {0, 3}}) {
      ExpectEveryReshardKeepsTheValue(mesh, mesh, shape, {"sum", "max", "min"});
    }
  }
}

TEST(Reshard, OnTwoAxesWithSplitsThatDoAndDoNotNest) {
  const Mesh square = Mesh::Of("m", {{"x", 2}, {"y", 2}});
  for (const Shape& shape : std::vector<Shape>{{8, 4}, {6, 7}, {1, 5}}) {
    ExpectEveryReshardKeepsTheValue(square, square, shape, {"sum", "max"});
  }
  const Mesh shuffled{"m", {"x", "y"}, {2, 3}, {4, 0, 5, 2, 1, 3}};
  ExpectEveryReshardKeepsTheValue(shuffled, shuffled, {11, 8});
}

TEST(Reshard, OnThreeAxes) {
  const Mesh cube = Mesh::Of("m", {{"x", 2}, {"y", 2}, {"z", 2}});
  ExpectEveryReshardKeepsTheValue(cube, cube, {14});
}

TEST(Reshard, BetweenMeshesThatAreApartOverlapOrCoincide) {
  const Mesh square = Mesh::Of("a", {{"x", 2}, {"y", 2}});
  const Mesh pair = Mesh::Of("a", {{"x", 2}});
  ExpectEveryReshardKeepsTheValue(pair, {"b", {"x"}, {2}, {3, 2}}, {5, 4}, {"sum", "max"});
  ExpectEveryReshardKeepsTheValue(pair, {"b", {"x"}, {2}, {1, 0}}, {5, 1});
  ExpectEveryReshardKeepsTheValue(pair, {"b", {"z"}, {1}, {2}}, {});
  ExpectEveryReshardKeepsTheValue(square, {"b", {"z"}, {3}, {3, 4, 1}}, {7, 5});
  ExpectEveryReshardKeepsTheValue(square, {"b", {"y", "x"}, {2, 2}, {0, 1, 2, 3}}, {6, 3});
}

Module Lowered(const std::string& from, const std::string& to, const std::string& shape = "[8,8]", int rank = 0) {
  return Partition(ParseBody(Str("mesh @m = [0, 1, 2, 3] as x=2, y=2\nmesh @n = [3, 2, 1, 0] as z=4\nmain {\n",
                                 "%a = input \"a\" {shard = ", from, "} : f32", shape,
                                 "\n%b = reshard(%a) {shard = ", to, "}\noutput \"b\" %b\n}")),
                   rank);
}

std::vector<std::string> CollectivesFor(const std::string& from, const std::string& to,
                                        const std::string& shape = "[8,8]") {
  return Names(Collectives(Lowered(from, to, shape).main()));
}

TEST(Reshard, UsesTheOneCollectiveThatSuits) {
  EXPECT_THAT(CollectivesFor("@m[_, _]", "@m[x, y]"), IsEmpty());
  EXPECT_THAT(CollectivesFor("@m[x, _]", "@m[x+y, _]"), IsEmpty());
  EXPECT_THAT(CollectivesFor("@m[x+y, _]", "@m[_, _]"), ElementsAre("all_gather"));
  EXPECT_THAT(CollectivesFor("@m[x, _]", "@m[_, x]"), ElementsAre("all_to_all"));
  EXPECT_THAT(CollectivesFor("@m[x, _]", "@m[_, x]", "[5,7]"), ElementsAre("all_to_all"));
  EXPECT_THAT(CollectivesFor("@m[_, _] partial sum(x, y)", "@m[_, _]"), ElementsAre("all_reduce"));
  EXPECT_THAT(CollectivesFor("@m[_, _] partial sum(x)", "@m[_, x]", "[5,7]"), ElementsAre("reduce_scatter"));
  EXPECT_THAT(CollectivesFor("@m[x+y, _]", "@n[z, _]"), ElementsAre("exchange"));
}

TEST(Reshard, GathersAndSlicesWhereSplitsDoNotNest) {
  EXPECT_THAT(CollectivesFor("@m[x, _]", "@m[x+y, _]", "[6,8]"), ElementsAre("all_gather"));
}

TEST(Reshard, ShrinksFirstAndGrowsLast) {
  const Module module = Lowered("@m[x, _]", "@m[_, y]");
  EXPECT_EQ(Collectives(module.main()).at(0).operand(0).shape(), (Shape{4, 4}));
  EXPECT_THAT(CollectivesFor("@m[x, _] partial sum(y)", "@m[_, y]"), ElementsAre("reduce_scatter", "all_gather"));
}

TEST(Reshard, SaysWhichDisagreementCausedEachCollective) {
  for (const char* to : {"@m[_, _]", "@m[_, x]", "@n[z, _]"}) {
    const Module module = Lowered("@m[x, _]", to);
    EXPECT_THAT(Collectives(module.main()).at(0).get<std::string>("reason"),
                AllOf(HasSubstr("%a is @m[x, _]"), HasSubstr(Str("reshard %b needs ", to))));
  }
}

TEST(Reshard, GivesEveryRankTheSameGroups) {
  const auto groups = [](int rank) {
    return Lowered("@m[x, _] partial sum(y)", "@m[_, _]", "[8,8]", rank).get<std::vector<std::vector<int>>>("groups");
  };
  for (int rank = 0; rank < 4; ++rank) EXPECT_EQ(Str(groups(rank)), "[[0,1],[2,3],[0,2],[1,3]]");
}

}  // namespace
}  // namespace tandem
