// `tandem check --static`, and the same check before a run.
#include "testing/cli/shell.h"

namespace tandem::cli {
namespace {

class StaticTest : public ShellTest {
 protected:
  // Each rank's main program has the inputs %a and %b, of 4 elements, and %five.
  void WriteRanks(const std::vector<std::string>& bodies, const std::string& head = "") const {
    for (size_t rank = 0; rank < bodies.size(); ++rank) {
      Write(Str("r", rank, ".tdm"),
            Str("tandem 1\n", head, "\nmain {\n%a = input \"a\" : f32[4]\n%b = input \"b\" : f32[4]\n",
                "%five = input \"five\" : f32[5]\noutput \"a\" %a\n", bodies[rank], "\n}\n"));
    }
  }
  Outcome CheckRanks(const std::vector<std::string>& bodies, const std::string& head = "") const {
    WriteRanks(bodies, head);
    return Shell("tandem check 'r{rank}.tdm' --static");
  }
};

TEST_F(StaticTest, NamesWhatTwoRanksDisagreeOn) {
  const std::string sum = "%r = all_reduce(%a)";
  EXPECT_THAT(CheckRanks({sum, sum}), Exits(0, "same: the 2 communication ops of 2 ranks match"));
  EXPECT_THAT(CheckRanks({sum, "%r = all_reduce(%five)"}),
              Exits(2, "ranks 0 and 1 disagree on the count", "rank 0: all_reduce (sum) of 4 f32 elements",
                    "rank 1: all_reduce (sum) of 5 f32 elements"));
  EXPECT_THAT(CheckRanks({sum, "%c = cast(%a) {dtype = \"f64\"}\n%r = all_reduce(%c)"}), Exits(2, "the element type"));
  EXPECT_THAT(CheckRanks({sum, "%r = all_gather(%a)"}), Exits(2, "the kind of collective"));
  EXPECT_THAT(CheckRanks({sum, sum + " {reduction = \"max\"}"}), Exits(2, "the reduction", "(max)"));
  EXPECT_THAT(CheckRanks({sum, "%r, %s = all_reduce(%a, %b)"}), Exits(2, "the number of tensors"));
  EXPECT_THAT(CheckRanks({"%r = broadcast(%a) {root = 0}", "%r = broadcast(%a) {root = 1}"}),
              Exits(2, "rooted at rank 1"));
  EXPECT_THAT(CheckRanks({sum, ""}), Exits(2, "rank 0 waits for rank 1, which ends without a matching call"));
  EXPECT_THAT(CheckRanks({sum, sum + " {ring_id = 1}"}, "group 1 = [1, 0]"),
              Exits(2, "wait cycle", "among ranks 1, 0"));
}

TEST_F(StaticTest, MatchesEachPartOfAnUnevenAllToAll) {
  const auto parts = [](const char* sends, const char* receives) {
    return Str("%r = all_to_all(%five) {send_sizes = ", sends, ", recv_sizes = ", receives, "}");
  };
  EXPECT_THAT(CheckRanks({parts("[5, 0]", "[5, 2]"), parts("[2, 3]", "[0, 3]")}), Exits(0, "of 2 ranks match"));
  EXPECT_THAT(CheckRanks({parts("[4, 1]", "[4, 2]"), parts("[2, 3]", "[2, 3]")}),
              Exits(2, "disagree on the count", "1 f32 element (five) to rank 1", "2 f32 elements (r) from rank 0"));
  EXPECT_THAT(CheckRanks({parts("[3, 2]", "[3, 2]"), "%r = all_to_all(%a)"}), Exits(2, "wait cycle"));
}

TEST_F(StaticTest, TellsCrossedTensorsFromDifferentNames) {
  const std::string in_order = "%r = all_reduce(%a)\n%s = all_reduce(%b)";
  EXPECT_THAT(CheckRanks({in_order, "%s = all_reduce(%b)\n%r = all_reduce(%a)"}),
              Exits(2, "which tensor", "(a)", "(b)"));
  EXPECT_THAT(CheckRanks({in_order, "%c = neg(%a)\n%r = all_reduce(%c)\n%s = all_reduce(%a)"}), Exits(0));
}

TEST_F(StaticTest, ComparesEachTensorOfABucket) {
  const std::string bucket = "%r, %s = all_gather(%a, %b)";
  EXPECT_THAT(CheckRanks({bucket, bucket}), Exits(0, "match"));
  EXPECT_THAT(CheckRanks({bucket, "%r, %s = all_gather(%a, %five)"}),
              Exits(2, "the count", "of 2 tensors, with 5 f32"));
  EXPECT_THAT(CheckRanks({bucket, "%r = all_gather(%a)\n%s = all_gather(%b)"}), Exits(2, "the number of tensors"));
  EXPECT_THAT(CheckRanks({"%r, %s = reduce_scatter(%a, %b)", "%s, %r = reduce_scatter(%b, %a)"}),
              Exits(2, "which tensor"));
}

TEST_F(StaticTest, TakesSendsAsBlocking) {
  const auto send = [](int peer) { return Str("send(%a) {peer = ", peer, "}\n"); };
  const auto recv = [](int peer) { return Str("%r = recv() {out_shape = [4], peer = ", peer, "}\n"); };
  const std::string both =
      "%r = exchange(%a) {send_peers = [1], recv_peers = [1], out_shapes = [[4]], dtypes = [\"f32\"]}";
  EXPECT_THAT(CheckRanks({send(1) + recv(1), recv(0) + send(0)}), Exits(0));
  EXPECT_THAT(CheckRanks({both, send(0) + recv(0)}), Exits(0));
  EXPECT_THAT(
      CheckRanks({"send(%five) {peer = 1, dynamic_shape = true}", "%r = recv() {peer = 0, dynamic_shape = true}"}),
      Exits(0));
  EXPECT_THAT(CheckRanks({"send(%a) {peer = 1, dynamic_shape = true}", recv(0)}),
              Exits(2, "disagree on dynamic_shape"));
  EXPECT_THAT(CheckRanks({"send(%five) {peer = 1}", recv(0)}), Exits(2, "5 f32 elements (five) to rank 1"));
  EXPECT_THAT(
      CheckRanks({send(1) + recv(2), send(2) + recv(0), send(0) + recv(1)}),
      Exits(2, "a wait cycle: rank 0 waits for rank 1, which waits for rank 2, which waits for rank 0", "exchange"));
  EXPECT_THAT(Shell("tandem check 'r{rank}.tdm' --pass dce"), Exits(2, "a wait cycle"));
}

TEST_F(StaticTest, FindsTheOneRankOfManyThatAPassHarms) {
  const std::string check = "tandem check gpt --mesh dp=2,tp=4,pp=2 --static $FAULTS --json result.json";
  const auto blamed = [&](const char* field) { return Json("result.json").AsDict().get<Attrs>("blame").attr(field); };
  EXPECT_THAT(Shell(check + " --pass faults.odd_global --pass faults.odd_local --pass fuse_all_reduce"),
              Exits(0, "of 16 ranks match"));
  for (const std::string pass : {"faults.odd_local", "faults.odd_global", "faults.odd_crash"}) {
    EXPECT_THAT(Shell(Str(check, " --pass dce --pass ", pass, ":rank=10 --pass fuse_all_reduce")),
                Exits(1, "failed: "));
    EXPECT_EQ(blamed("pass").AsString(), pass);
    EXPECT_EQ(blamed("rank").AsInt(), 10);
  }
  EXPECT_THAT(Shell(check + " --base-pass faults.odd_local:rank=3 --pass dce"),
              Exits(2, "after the pass 'faults.odd_local'"));
}

TEST_F(StaticTest, BlamesAGlobalPassOnFewRanksToo) {
  for (const char* mode : {"--static", "--shrink 0"}) {
    EXPECT_THAT(Shell(Str("tandem check mlp --ranks 2 $FAULTS --pass faults.odd_global:rank=1 --pass fuse_all_reduce ",
                          "--json result.json ", mode)),
                Exits(1, "failed: "));
    EXPECT_EQ(Json("result.json").AsDict().get<Attrs>("blame").get<std::string>("pass"), "faults.odd_global");
  }
}

TEST_F(StaticTest, AllocatesNoWeightsAndKnowsItsLimits) {
  // The weights alone would take 400 GiB.
  EXPECT_THAT(Shell("tandem check gpt:layers=2,width=65536 --mesh tp=2,pp=2 --static"), Exits(0, "nothing was run"));
  EXPECT_THAT(Shell("tandem check mlp --ranks 65537 --static"), Exits(2, "at most 65536 ranks"));
  EXPECT_THAT(Shell("tandem check mlp --static --pass fuse_all_reduce"), Exits(3, "changed nothing"));
  EXPECT_THAT(Shell("tandem check mlp --static --out o.npz"), Exits(2, "--out"));
}

}  // namespace
}  // namespace tandem::cli
