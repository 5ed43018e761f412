// The type rules. What the ops compute is tested in testing/conformance/communicators.
#include <gtest/gtest.h>

#include "tandem/compile.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

// `op` may use %x, of the type `operand`, and the groups 1 = [2, 1] and 2 = [0, 2].
Module Parse(const std::string& op, const std::string& operand = "f32[4,6]",
             const std::string& attributes = "rank = 1, world_size = 3") {
  return Module::Parse(Str("tandem 1\nattributes {", attributes, "}\ngroup 1 = [2, 1]\ngroup 2 = [0, 2]\n",
                           "main {\n%x = input \"x\" : ", operand, "\n", op, "\n}\n"));
}

std::string TypeOfY(const Module& module) { return ToString(module.main().Find("y").type()); }

auto Refused(const std::string& words) { return FailsWith(Code::kInvalidArgument, words); }

TEST(CommunicationOpsTest, ShapesFollowTheGroup) {
  EXPECT_EQ(TypeOfY(Parse("%y = all_gather(%x)")), "f32[12,6]");
  EXPECT_EQ(TypeOfY(Parse("%y = all_gather(%x) {axis = -1, ring_id = 1}")), "f32[4,12]");
  EXPECT_EQ(TypeOfY(Parse("%y = reduce_scatter(%x) {axis = 1}")), "f32[4,2]");
  EXPECT_EQ(TypeOfY(Parse("%y = all_to_all(%x) {split_axis = 1, concat_axis = 0}")), "f32[12,2]");
  EXPECT_EQ(TypeOfY(Parse("%y = all_to_all(%x) {send_sizes = [3, 1, 0], recv_sizes = [0, 1, 6]}")), "f32[7,6]");
  EXPECT_EQ(TypeOfY(Parse("%y = reduce_scatter(%x)", "f32[?,6]")), "f32[?,6]");
}

TEST(CommunicationOpsTest, EachOperandOfAGatherOrAScatterHasItsAxis) {
  EXPECT_EQ(TypeOfY(Parse("%z, %y = all_gather(%x, %x) {axes = [0, -1]}")), "f32[4,18]");
  EXPECT_EQ(TypeOfY(Parse("%z, %y = all_gather(%x, %x) {axis = 1}")), "f32[4,18]");
  EXPECT_EQ(TypeOfY(Parse("%z, %y = reduce_scatter(%x, %x) {axes = [1, 0], ring_id = 1}")), "f32[2,6]");
}

TEST(CommunicationOpsTest, CompilingSettlesWhatDependsOnTheWorld) {
  const Module gather = Parse("%y = all_gather(%x)\noutput \"y\" %y", "f32[4]", "");
  EXPECT_EQ(TypeOfY(gather), "f32[?]");
  EXPECT_EQ(TypeOfY(Compile(gather, {.rank = 0, .world_size = 3}).module), "f32[12]");
  const Module send = Parse("send(%x) {peer = 3}", "f32[4]", "");
  EXPECT_THAT([&] { Compile(send, {.rank = 0, .world_size = 3}); }, Refused("peer is 3"));
  const Module barrier = Parse("barrier() {ring_id = 1}", "f32[4]", "");
  EXPECT_THAT([&] { Compile(barrier, {.rank = 0, .world_size = 3}); }, Refused("rank 0 is not in group 1"));
}

TEST(CommunicationOpsTest, RefusesAWorldWithoutRanks) {
  for (const char* op : {"%y = reduce_scatter(%x)", "%y = all_gather(%x)", "%y = all_to_all(%x)"}) {
    for (const char* world : {"world_size = 0", "world_size = -2"}) {
      EXPECT_THAT([&] { Parse(op, "f32[4]", world); }, Refused("'world_size' must be positive"));
    }
  }
}

TEST(CommunicationOpsTest, ADynamicRecvHasUnknownDimensions) {
  EXPECT_EQ(TypeOfY(Parse("%y = recv() {peer = 0, dynamic_shape = true}")), "f32[?]");
  EXPECT_EQ(TypeOfY(Parse("%y = recv() {peer = 0, dynamic_shape = true, out_shape = [], dtype = \"i8\"}")), "i8[?]");
  EXPECT_EQ(TypeOfY(Parse("%y = recv() {peer = 0, dynamic_shape = true, out_shape = [2, 3]}")), "f32[?,?]");
}

TEST(CommunicationOpsTest, RefusesBadAttributes) {
  const std::pair<const char*, const char*> cases[] = {
      {"send(%x) {peer = 3}", "peer is 3, but group 0 has 3 members"},
      {"send(%x) {peer = 2, ring_id = 1}", "peer is 2, but group 1 has 2 members"},
      {"send(%x) {peer = -1}", "peer is -1"},
      {"send(%x) {peer = 1}", "use an exchange"},
      {"send(%x)", "'peer' is missing"},
      {"send(%x) {peer = 0, dynamic_shape = \"yes\"}", "dynamic_shape"},
      {"%y = recv() {peer = 0}", "'out_shape' is missing"},
      {"%y = recv() {peer = 0, out_shape = [-1]}", "dynamic_shape"},
      {"barrier() {ring_id = 3}", "ring_id 3"},
      {"barrier() {ring_id = 2}", "rank 1 is not in group 2 = [0,2]"},
      {"%y = broadcast(%x) {root = 3}", "root is 3"},
      {"%y = all_reduce(%x) {reduction = \"avg\"}", "use sum, max, min, product or mean"},
      {"%y = all_to_all(%x) {send_sizes = [3, 1, 0]}", "'recv_sizes' is missing"},
      {"%y = all_to_all(%x) {send_sizes = [3, 1], recv_sizes = [3, 1]}", "2 entries, but the group has 3"},
      {"%y = all_to_all(%x) {send_sizes = [3, 1, 1], recv_sizes = [3, 1, 1]}", "add up to 5"},
      {"%y = all_to_all(%x) {send_sizes = [4, 1, -1], recv_sizes = [1, 1, 1]}", "the size -1"},
      {"%y = all_to_all(%x) {send_sizes = [3, 1, 0], recv_sizes = [3, 2, 0]}", "sends itself a part of size 1"},
      {"%y = all_to_all(%x) {send_sizes = [3, 1, 0], recv_sizes = [3, 1, 0], concat_axis = 1}", "must be the same"},
      {"%y = all_gather(%x) {axis = 2}", "axis 2"},
      {"%y = reduce_scatter(%x)", "does not part evenly among 3"},
      {"all_reduce()", "at least one operand"},
      {"all_gather()", "at least one operand"},
      {"%y, %z = all_gather(%x, %x) {axes = [0]}", "2 operands, but 1 'axes'"},
      {"%y = all_gather(%x) {axis = 0, axes = [0]}", "both 'axis' and 'axes'"},
      {"%y, %z = reduce_scatter(%x, %x) {axes = [1, 0]}", "does not part evenly among 3"},
      {"exchange(%x)", "expected 0 operands"},
      {"exchange(%x) {send_peers = [1]}", "sends itself [f32[4,6]], but expects []"},
      {"%y = exchange() {recv_peers = [0]}", "0 out_shapes"},
  };
  for (const auto& test : cases) EXPECT_THAT([&] { Parse(test.first); }, Refused(test.second)) << test.first;
}

}  // namespace
}  // namespace tandem
