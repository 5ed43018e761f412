// The communication that the zoo's layouts come to.
#include <algorithm>
#include <map>

#include "tandem/model.h"
#include "testing/conformance/sharding/test_helpers.h"

namespace tandem {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pair;

using Counts = std::map<std::string, int>;

// A tiny model of two blocks, for the last rank.
Module Partitioned(const char* name, const std::string& options, const Mesh& mesh) {
  const auto& model = GetEntry<TdmModel>(TDM_INTERFACE_MODEL, name);
  TdmAttr raw{};
  ThrowIfError(Api().options_parse(name, model.options, model.option_count, options.c_str(), &raw));
  const Attr parsed = Attr::Adopt(raw);
  const Module module;
  AddMesh(module, mesh);
  ThrowIfError(model.build(model.data, parsed.c(), module.c()));
  return Partition(module, mesh.ranks.back(), {.feed_shapes = {{"tokens", Shape{8, 32}}, {"labels", Shape{8, 32}}}});
}

// By role and op, as in "backward all_reduce".
Counts CountInScope(const Module& module, const std::string& scope) {
  Counts counts;
  for (const Op op : Collectives(module.main())) {
    if (op.get<std::string>("scope", "").starts_with(scope))
      ++counts[Str(op.get<std::string>("role", "forward"), " ", op.name())];
  }
  return counts;
}

void ExpectOnlyAllReduces(const Module& module) {
  for (const Op op : Collectives(module.main())) EXPECT_TRUE(op.is("all_reduce")) << op.get<std::string>("reason");
  EXPECT_THAT(Collectives(module.startup()), IsEmpty());
}

class Collective : public ::testing::TestWithParam<const char*> {};

// A module with an attribute that text does not allow would be printed as version 1.
TEST_P(Collective, ARanksProgramHasNoUnknownAttribute) {
  const Module module =
      Partitioned(GetParam(), "dropout=0.1,micro_batches=2", Mesh::Of("mesh", {{"dp", 2}, {"tp", 2}, {"pp", 2}}));
  EXPECT_EQ(module.ToText().substr(0, 8), "tandem 2");
}

TEST_P(Collective, TensorParallelismHasMegatronsFourAllReducesABlockAndNoGather) {
  const Module module = Partitioned(GetParam(), "dropout=0.1", Mesh::Of("mesh", {{"tp", 2}}));
  for (const char* block : {"block0", "block1"}) {
    EXPECT_THAT(CountInScope(module, block),
                ElementsAre(Pair("backward all_reduce", 2), Pair("forward all_reduce", 2)));
  }
  ExpectOnlyAllReduces(module);
}

TEST_P(Collective, DataParallelismReducesEachGradientOnceRightAfterItsProducer) {
  const Module module = Partitioned(GetParam(), "dropout=0.1", Mesh::Of("mesh", {{"dp", 2}}));
  ExpectOnlyAllReduces(module);
  int parameters = 0;
  for (const Value variable : module.variables()) {
    EXPECT_FALSE(variable.has("global_shape")) << variable.name();
    parameters += variable.has("trainable") ? 1 : 0;
  }
  EXPECT_THAT(CountInScope(module, ""),
              ElementsAre(Pair("backward all_reduce", parameters), Pair("forward all_reduce", 1)));
  for (const Op op : Collectives(module.main())) {
    Op between = op.operand(0).producer().next();
    while (between != op && between.is("all_reduce")) between = between.next();
    EXPECT_TRUE(between == op) << op.get<std::string>("reason");
  }
}

TEST_P(Collective, SequenceParallelismScattersAndGathersActivationsAndNoWeight) {
  const Module module = Partitioned(GetParam(), "sequence_parallel=true", Mesh::Of("mesh", {{"tp", 2}}));
  Counts counts = CountInScope(module, "block1");
  for (const char* kind :
       {"forward all_gather", "forward reduce_scatter", "backward all_gather", "backward reduce_scatter"}) {
    EXPECT_EQ(counts[kind], 2) << kind;
  }
  EXPECT_EQ(counts["forward all_reduce"], 0);
  for (const Op op : Collectives(module.main())) {
    // The gradient of GPT's table of positions comes split along the sequence.
    if (op.is("all_reduce") || op.get<std::string>("reason").find("but adamw %transformer.wpe") != std::string::npos)
      continue;
    EXPECT_TRUE(!op.is("all_to_all") && op.operand(0).dim(0) == 8) << op.get<std::string>("reason");
  }
}

TEST_P(Collective, MicroBatchesAddNoReductionOfGradients) {
  const Mesh mesh = Mesh::Of("mesh", {{"dp", 2}, {"pp", 2}});
  const auto reductions = [&](const char* options) {
    const Module module = Partitioned(GetParam(), options, mesh);
    return OpsCalled(module.main(), "all_reduce").size();
  };
  EXPECT_GT(reductions("micro_batches=1"), 1);
  EXPECT_EQ(reductions("micro_batches=4"), reductions("micro_batches=1"));
}

INSTANTIATE_TEST_SUITE_P(Zoo, Collective, ::testing::Values("gpt", "llama"));

}  // namespace
}  // namespace tandem
