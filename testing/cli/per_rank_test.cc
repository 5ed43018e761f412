// Programs that are written per rank: their gradients, their buckets and the types that they send.
#include "io/tensor_file.h"
#include "testing/cli/shell.h"

namespace tandem::cli {
namespace {

using ::testing::ElementsAre;

class PerRank : public ShellTest {
 protected:
  PerRank() {
    for (const int rank : {0, 1}) {
      io::WriteTensorFile(Path(Str("x", rank, ".npz")), {{"x", Tensor::Of<float>({1}, {rank + 1.0F})},
                                                         {"own", Tensor::Of<float>({1}, {rank == 0 ? 3.0F : 5.0F})}});
    }
  }

  // `body` computes %loss from %x, which is 1 and 2 on the two ranks, and from %own, which is 3 and 5.
  Outcome Differentiate(const std::string& body) const {
    Write("m.tdm", Str(R"(main { %x = input "x" : f32[1] %own = input "own" : f32[1] )", body,
                       R"( %dx = gradient(%loss, %x) output "dx" %dx })"));
    return Shell("tandem run m.tdm --ranks 2 --feed 'x{rank}.npz' --out 'dx{rank}.npz'");
  }

  std::vector<double> Gradients() const {
    const auto of = [&](const char* file) { return io::ReadTensorFile(Path(file)).tensors.at("dx").tensor.at(0); };
    return {of("dx0.npz"), of("dx1.npz")};
  }
};

TEST_F(PerRank, RanksThatUseASharedResultDifferentlySumItsGradient) {
  const std::string rest = " %y = mul(%s, %own) %part = reduce_sum(%y) {axes = [0]} %loss = all_reduce(%part)";
  for (const char* shared : {"%s = all_reduce(%x)", "%s = all_gather(%x) {axis = 0}"}) {
    ASSERT_THAT(Differentiate(shared + rest), Exits(0));
    EXPECT_THAT(Gradients(), ElementsAre(8, 8)) << shared;
  }
  ASSERT_THAT(Differentiate("%s = broadcast(%x) {root = 1}" + rest), Exits(0));
  EXPECT_THAT(Gradients(), ElementsAre(0, 8));
}

TEST_F(PerRank, TheGradientByASharedResultIsWholeToo) {
  Write("m.tdm", R"(main { %x = input "x" : f32[1] %own = input "own" : f32[1]
    %s = all_reduce(%x) %y = mul(%s, %own) %part = reduce_sum(%y) {axes = [0]} %loss = all_reduce(%part)
    %ds = gradient(%loss, %s) output "ds" %ds })");
  EXPECT_THAT(Shell("tandem run m.tdm --ranks 2 --feed 'x{rank}.npz'"), Exits(0, "step 0: ds = 8, "));
}

TEST_F(PerRank, ABroadcastMayFollowAnotherCollectiveOrCarryNoGradient) {
  ASSERT_THAT(Differentiate("%s = all_reduce(%x) %y = mul(%s, %own) %b = broadcast(%y) {root = 1} "
                            "%loss = reduce_sum(%b) {axes = [0]}"),
              Exits(0));
  EXPECT_THAT(Gradients(), ElementsAre(5, 5));
  ASSERT_THAT(Differentiate("%b = broadcast(%own) {root = 1} %y = mul(%x, %b) %s = all_reduce(%y) %z = add(%s, %b) "
                            "%loss = reduce_sum(%z) {axes = [0]}"),
              Exits(0));
  EXPECT_THAT(Gradients(), ElementsAre(5, 5));
}

TEST_F(PerRank, TheLossMayBeReducedOneAxisAfterAnother) {
  for (int rank = 0; rank < 4; ++rank) {
    Write(Str("r", rank, ".tdm"), Str("group 1 = ", Shape{rank & 2, rank | 1}, " group 2 = ", Shape{rank & 1, rank | 2},
                                      " main { %x = constant() {value = dense<f32[]>[", rank + 1,
                                      R"(]} %s = all_reduce(%x) %fixed = stop_gradient(%x)
      %y = mul(%s, %fixed) %row = all_reduce(%y) {ring_id = 1} %loss = all_reduce(%row) {ring_id = 2}
      %dx = gradient(%loss, %x) output "dx" %dx })"));
  }
  EXPECT_THAT(Shell("tandem run 'r{rank}.tdm'"), Exits(0, "step 0: dx = 10, "));
}

TEST_F(PerRank, RanksThatUseItAlikeHaveTheWholeGradientAlready) {
  ASSERT_THAT(Differentiate("%s = all_reduce(%x) %y = mul(%s, %s) %loss = reduce_sum(%y) {axes = [0]}"), Exits(0));
  EXPECT_THAT(Gradients(), ElementsAre(6, 6));
}

TEST_F(PerRank, LossesThatDifferBetweenRanksAreRefused) {
  for (const char* shared :
       {"%s = all_reduce(%x)", "%s = all_gather(%x) {axis = 0}", "%s = broadcast(%x) {root = 1}"}) {
    EXPECT_THAT(Differentiate(Str(shared, " %y = mul(%s, %own) %loss = reduce_sum(%y) {axes = [0]}")),
                Exits(1, "in different ways", "all_reduce of the members' losses"))
        << shared;
  }
  EXPECT_THAT(Differentiate("%s = all_reduce(%x) %y = mul(%s, %own) %t = all_reduce(%y) %both = add(%t, %s) "
                            "%loss = reduce_sum(%both) {axes = [0]}"),
              Exits(2, "both through a later collective and directly"));
}

TEST_F(PerRank, RanksChooseTheSameBucketsThoughOnlyOneNeedsAResultEarly) {
  for (const int rank : {0, 1}) {
    Write(Str("r", rank, ".tdm"), Str(R"(main { %x = input "x" : f32[1] %own = input "own" : f32[1]
      %a = all_reduce(%x)
      %b = all_reduce()",
                                      rank == 0 ? "%a" : "%own", R"()
      %c = all_reduce(%own)
      output "a" %a output "b" %b output "c" %c })"));
  }
  EXPECT_THAT(Shell("tandem check 'r{rank}.tdm' --feed 'x{rank}.npz' --pass fuse_all_reduce --assert 'all_reduce<=2'"),
              Exits(0, "same"));
}

TEST_F(PerRank, WhatARankSendsToItselfIsNotCountedAsSent) {
  Write("m.tdm", R"(main { %x = input "x" : f32[1] %y = neg(%x) %again = neg(%x)
    %a, %b = exchange(%y, %again) {send_peers = [0, 1], recv_peers = [0, 1], out_shapes = [[1], [1]], dtypes = ["f32", "f32"]}
    output "a" %a })");
  EXPECT_THAT(Shell("tandem check m.tdm --ranks 2 --feed 'x{rank}.npz' --pass cse --assert 'bytes_sent==4'"), Exits(0));
}

TEST_F(PerRank, RanksChooseTheSameBucketsOfGathersAndScattersToo) {
  for (const std::string op : {"all_gather", "reduce_scatter"}) {
    for (const int rank : {0, 1}) {
      Write(Str("r", rank, ".tdm"),
            Str(R"(main { %x = input "x" : f32[1] %own = input "own" : f32[1] %pair = concat(%x, %own) {axis = 0}
              %a = )",
                op, "(%pair) %first = slice(%a) {axis = 0, start = 0, stop = 1} %next = add(%pair, ",
                rank == 0 ? "%first" : "%own", ") %b = ", op, "(%next) %c = ", op,
                R"((%pair) output "a" %a output "b" %b output "c" %c })"));
    }
    EXPECT_THAT(
        Shell(Str("tandem check 'r{rank}.tdm' --feed 'x{rank}.npz' --pass fuse_", op, " --assert '", op, "<=2'")),
        Exits(0, "same"));
  }
}

TEST_F(PerRank, EveryIntegerTypeIsReduced) {
  Write("m.tdm", R"(main {
    %a = constant() {value = dense<i16[]>[-300]}
    %b = constant() {value = dense<u32[]>[2000000001]}
    %c = constant() {value = dense<u64[]>[4000000000000000001]}
    %a2 = all_reduce(%a) %b2 = all_reduce(%b) %c2 = all_reduce(%c)
    output "a" %a2 output "b" %b2 output "c" %c2 })");
  EXPECT_THAT(Shell("tandem run m.tdm --ranks 2"), Exits(0, "a = -600, b = 4000000002, c = 8000000000000000002,"));
}

}  // namespace
}  // namespace tandem::cli
