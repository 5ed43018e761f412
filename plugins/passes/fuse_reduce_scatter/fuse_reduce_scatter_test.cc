// What all bucketing passes share is tested with fuse_all_reduce.
#include <gmock/gmock.h>

#include "tandem/compile.h"
#include "testing/support/ir_test.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

constexpr const char* kPass = "fuse_reduce_scatter";

// %x and %y have 32 bytes each.
std::string Main(const std::string& body) {
  return Str(R"(attributes {world_size = 2}
    group 1 = [1, 0]
    main {
      %x = input "x" : f32[4,2]
      %y = input "y" : f32[2,4]
      )",
             body, "\n}");
}

const std::string kTwo = Main("%a = reduce_scatter(%x)\n%b = reduce_scatter(%y)");

TEST(FuseReduceScatter, KeepsEachOperandsAxisAndMovesEarlyUsersDown) {
  EXPECT_TRUE(Rewrites(kPass, Main(R"(
      %a = reduce_scatter(%x) {reduction = "mean"}
      %u = neg(%a)
      %e = exp(%y)
      %b, %c = reduce_scatter(%e, %x) {axis = -1, reduction = "mean"})"),
                       Main(R"(
      %e = exp(%y)
      %a, %b, %c = reduce_scatter(%x, %e, %x) {axes = [0, 1, 1], reduction = "mean"}
      %u = neg(%a))"),
                       2));
}

TEST(FuseReduceScatter, CountsTheBytesBeforeTheyAreScattered) {
  EXPECT_TRUE(LeavesAlone("fuse_reduce_scatter:max_bytes=63", kTwo, 2));
  EXPECT_FALSE(LeavesAlone("fuse_reduce_scatter:max_bytes=64", kTwo, 2));
}

TEST(FuseReduceScatter, LeavesWhatDiffersOrMustWait) {
  for (const char* second :
       {"%b = reduce_scatter(%y) {reduction = \"max\"}", "%b = reduce_scatter(%y) {ring_id = 1}", "%b = all_reduce(%y)",
        "%b = reduce_scatter(%a)", "%w = all_gather(%a)\n%b = reduce_scatter(%y)",
        "%b = reduce_scatter(%y) {starts_bucket = true}"}) {
    EXPECT_TRUE(LeavesAlone(kPass, Main(Str("%a = reduce_scatter(%x)\n", second)), 2)) << second;
  }
}

TEST(FuseReduceScatter, IsExactOnlyWhereTheOrderOfSumsIsFixed) {
  const auto numerics = [](const char* communicator) {
    const Compiled compiled =
        Compile(Module::Parse(kTwo), {.passes = {kPass}, .rank = 0, .world_size = 2, .communicator = communicator});
    return std::ranges::find(compiled.passes, 0, &PassReport::index)->numerics;
  };
  EXPECT_EQ(numerics("shm"), Numerics::kExact);
  EXPECT_EQ(numerics("another"), Numerics::kReassociates);
}

}  // namespace
}  // namespace tandem
