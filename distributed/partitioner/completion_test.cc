#include "tandem/ops/elementwise.h"
#include "testing/conformance/sharding/test_helpers.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

using ::testing::ElementsAre;
using ::testing::SizeIs;

constexpr const char* kGrid = "mesh @m = [0, 1, 2, 3] as x=2, y=2\n";

Module Completed(const std::string& text) { return Complete(ParseBody(kGrid + text)); }
std::string In(const Module& module, const char* name) { return ShardingOf(module.main().Find(name)); }

TEST(Completion, PropagatesForwardsBackwardsAndSideways) {
  const Module module = Completed(R"(main {
    %a = input "a" : f32[4,6]
    %b = input "b" : f32[6]
    %c = exp(%a) {shard = @m[x, y]}
    %d = add(%c, %b)
    %e = transpose(%d) {permutation = [1, 0]}
    output "e" %e
  })");
  EXPECT_EQ(In(module, "a"), "m[x,y]");
  EXPECT_EQ(In(module, "b"), "m[y]");
  EXPECT_EQ(In(module, "e"), "m[y,x]");
}

TEST(Completion, NeverChangesAnAnnotation) {
  const Module module = Completed(R"(main {
    %a = input "a" {shard = @m[x+y, _]} : f32[4,6]
    %b = exp(%a) {shard = @m[x, _]}
    %c = exp(%a) {shard = @m[_, _]}
    %d = add(%b, %c)
    output "d" %d
  })");
  EXPECT_EQ(In(module, "b"), "m[x,_]");
  EXPECT_EQ(In(module, "c"), "m[_,_]");
  EXPECT_EQ(In(module, "d"), "m[x,_]");
}

TEST(Completion, GivesAContestedAxisToTheLargerTensor) {
  for (const auto& [rows, expected] : {std::pair(64, "m[x,_]"), std::pair(2, "m[_,x]")}) {
    const Module module = Completed(Str(R"(main {
      %a = input "a" {shard = @m[x, _]} : f32[)",
                                        rows, R"(,8]
      %b = input "b" {shard = @m[_, x]} : f32[8,8]
      %c = matmul(%a, %b)
      output "c" %c
    })"));
    EXPECT_EQ(In(module, "c"), expected);
  }
}

TEST(Completion, PassesAReshapeOnlyWhereShardsKeepTheirElements) {
  const auto reshaped = [](const char* sharding, const char* from, const char* to) {
    return In(Completed(Str("main {\n%a = input \"a\" {shard = @m", sharding, "} : f32", from,
                            "\n%b = reshape(%a) {shape = ", to, "}\noutput \"b\" %b\n}")),
              "b");
  };
  EXPECT_EQ(reshaped("[x+y, _]", "[8,4]", "[2,16]"), "m[x,y]");
  EXPECT_EQ(reshaped("[x, y]", "[2,4]", "[8]"), "m[x+y]");
  EXPECT_EQ(reshaped("[x, y]", "[4,4]", "[16]"), "m[x]");
  EXPECT_EQ(reshaped("[x, _]", "[3,4]", "[12]"), "m[_]");
}

TEST(Completion, GivesEachUserOfAConstantItsOwn) {
  const Module module = Completed(R"(main {
    %a = input "a" {shard = @m[x, _]} : f32[4,4]
    %b = input "b" {shard = @m[_, x]} : f32[4,4]
    %one = fill_constant() {shape = [4, 4], dtype = "f32", value = 1.0}
    %c = add(%a, %one)
    %d = add(%b, %one)
    output "c" %c
    output "d" %d
  })");
  EXPECT_THAT(Collectives(Partition(module, 0).main()), SizeIs(0));
}

TEST(Completion, ShardsVariablesAndTheirStartupButNotAlongTheBatch) {
  const Module module = Completed(R"(
    variable "w" : f32[4,6]
    startup {
      %zeros = fill_constant() {shape = [4, 6], dtype = "f32", value = 0.0}
      assign "w" %zeros
    }
    main {
      %a = input "a" {shard = @m[x, y]} : f32[4,6]
      %w = read "w"
      %b = add(%a, %w)
      output "b" %b
    })");
  EXPECT_EQ(ShardingOf(module.FindVariable("w")), "m[_,y]");
  EXPECT_EQ(ShardingOf(module.startup().Find("zeros")), "m[_,y]");
}

TEST(Completion, StopsAtAReshardOp) {
  const Module module;
  const Mesh mesh = Mesh::Of("m", {{"x", 2}});
  const Value a = module.main().Input("a", {DType::kF32, {4, 4}});
  module.main().Output("b", Exp(Reshard(a, mesh, {"_", "x"})).Named("b"));
  EXPECT_EQ(In(Complete(module), "a"), "m[_,_]");
  EXPECT_EQ(In(Complete(module), "b"), "m[_,x]");
}

TEST(Completion, LeavesAloneWhatIsNotAskedOrIsWrittenPerRank) {
  const char* annotated = R"(%a = input "a" {shard = @m[x]} : f32[4])";
  for (const std::string& text :
       {Str(kGrid, "main {\n%a = input \"a\" : f32[4]\noutput \"a\" %a\n}"),
        Str("attributes {per_rank = true}\n", kGrid, "main {\n", annotated, "\noutput \"a\" %a\n}"),
        Str(kGrid, "main {\n", annotated, "\n%b = all_reduce(%a)\noutput \"b\" %b\n}")}) {
    std::vector<std::string> unchanged;
    for (const PassReport& pass : Compile(ParseBody(text), {.stop_after = "partition"}).passes) {
      if (!pass.changed && pass.name == pass.stage) unchanged.push_back(pass.name);
    }
    EXPECT_THAT(unchanged, ElementsAre("complete", "reshard", "partition")) << text;
  }
}

// Built without the parser, which has checks of its own.
void CompleteWith(const Sharding& sharding, const Mesh& mesh, int ranks, bool variable = false) {
  const Module module;
  AddMesh(module, mesh);
  const Type type{DType::kF32, {4, 4}};
  const Value value = variable ? module.AddVariable("weights", type) : module.main().Input("weights", type);
  value.set("shard", sharding.ToAttr());
  module.main().Output("y", variable ? module.main().Read("weights") : value);
  Complete(module, {.world_size = ranks});
}

TEST(Completion, RefusesBadAnnotationsAndNamesTheTensor) {
  const Mesh mesh = Mesh::Of("m", {{"x", 2}});
  const Sharding rows{"m", {{"x"}, {}}};
  const auto fails = [](const char* part) { return FailsWith(Code::kInvalidArgument, "'weights'", part); };
  EXPECT_THAT([&] { CompleteWith({"n", rows.dims}, mesh, 2); }, fails("unknown mesh 'n'; the module has m"));
  EXPECT_THAT([&] { CompleteWith({"m", {{"z"}, {}}}, mesh, 2); }, fails("unknown axis 'z'; the mesh 'm' has x"));
  EXPECT_THAT([&] { CompleteWith({"m", {{"x"}, {"x"}}}, mesh, 2); }, fails("'x' is used twice"));
  EXPECT_THAT([&] { CompleteWith({"m", rows.dims, {"x"}}, mesh, 2); }, fails("'x' is used twice"));
  EXPECT_THAT([&] { CompleteWith({"m", {{"x"}}}, mesh, 2); }, fails("1 dimensions, but the type f32[4,4] has 2"));
  EXPECT_THAT([&] { CompleteWith({"m", {{}, {}}, {"x"}, "mean"}, mesh, 2); }, fails("unknown reduction 'mean'"));
  EXPECT_THAT([&] { CompleteWith({"m", {{}, {}}, {"x"}}, mesh, 2, true); }, fails("neither partial"));
  EXPECT_THAT([&] { CompleteWith(rows, mesh, 1); }, fails("has the rank 1, but the run has 1 ranks"));
  EXPECT_THAT([&] { CompleteWith(rows, mesh, 3); }, fails("has 2 ranks, but the run has 3"));
}

}  // namespace
}  // namespace tandem
