// What all bucketing passes share is tested with fuse_all_reduce.
#include <gmock/gmock.h>

#include "testing/support/ir_test.h"

namespace tandem {
namespace {

constexpr const char* kPass = "fuse_all_gather";

// On 2 ranks, each of these has 32 bytes once it is gathered.
std::string Main(const std::string& body, const std::string& attributes = "") {
  return Str("attributes {world_size = 2", attributes, R"(}
    group 1 = [1, 0]
    variable "a" : f32[2,2]
    variable "b" : f32[2,2]
    main {
      %x = input "x" : f32[2,2]
      %a = read "a"
      )",
             body, "\n}");
}

constexpr const char* kLayers = R"(
      %wa = all_gather(%a)
      %h = exp(%wa)
      %b = read "b"
      %padded = pad(%b) {axis = 1, before = 0, after = 1}
      %wb = all_gather(%padded) {axis = 1})";

TEST(FuseAllGather, FetchesStoredWeightsWhereTheFirstIsNeeded) {
  EXPECT_TRUE(Rewrites(kPass, Main(kLayers), Main(R"(
      %b = read "b"
      %padded = pad(%b) {axis = 1, before = 0, after = 1}
      %wa, %wb = all_gather(%a, %padded) {axes = [0, 1]}
      %h = exp(%wa))"),
                       2));
}

TEST(FuseAllGather, FetchesAWeightAheadOfCommunicationThatNeedsAnEarlierOne) {
  EXPECT_TRUE(Rewrites(kPass, Main("%wa = all_gather(%a)\n%h = all_reduce(%wa)\n%b = read \"b\"\n%wb = all_gather(%b)"),
                       Main("%b = read \"b\"\n%wa, %wb = all_gather(%a, %b) {axes = [0, 0]}\n%h = all_reduce(%wa)"),
                       2));
}

TEST(FuseAllGather, GathersWhatIsComputedWhereTheLastIsReady) {
  EXPECT_TRUE(Rewrites(kPass, Main(R"(
      %next_a = sub(%a, %x)
      %wa = all_gather(%next_a)
      %h = exp(%wa)
      %e = exp(%x)
      %we = all_gather(%e))"),
                       Main(R"(
      %next_a = sub(%a, %x)
      %e = exp(%x)
      %wa, %we = all_gather(%next_a, %e) {axes = [0, 0]}
      %h = exp(%wa))"),
                       2));
}

// On another rank, the second operand may need the first result.
TEST(FuseAllGather, FetchesNothingEarlyWhereRanksHaveTheirOwnTexts) {
  EXPECT_THAT(OpNames(AfterPass(kPass, Main(kLayers, ", per_rank = true"), 2).main()),
              ::testing::ElementsAre("input", "read", "read", "pad", "all_gather", "exp"));
}

TEST(FuseAllGather, CountsTheBytesOnceTheyAreGathered) {
  const std::string two = Main("%b = read \"b\"\n%wa = all_gather(%a)\n%wb = all_gather(%b)");
  EXPECT_TRUE(LeavesAlone("fuse_all_gather:max_bytes=63", two, 2));
  EXPECT_FALSE(LeavesAlone("fuse_all_gather:max_bytes=64", two, 2));
}

TEST(FuseAllGather, LeavesWhatDiffersOrMustWait) {
  for (const char* second : {"%w = all_gather(%a) {role = \"backward\"}", "%w = all_gather(%a) {ring_id = 1}",
                             "%w = all_gather(%a) {starts_bucket = true}", "%w = all_gather(%x)"}) {
    EXPECT_TRUE(LeavesAlone(kPass, Main(Str("%wa = all_gather(%a)\n", second)), 2)) << second;
  }
  EXPECT_TRUE(LeavesAlone(kPass, Main("%wx = all_gather(%x)\n%w = all_gather(%wx)"), 2));
}

}  // namespace
}  // namespace tandem
