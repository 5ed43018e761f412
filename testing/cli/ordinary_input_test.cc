// Flags and files as people type and save them.
#include "io/tensor_file.h"
#include "testing/cli/shell.h"

namespace tandem::cli {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class OrdinaryInput : public ShellTest {
 protected:
  OrdinaryInput() {
    Write("m.tdm", R"(main {
      %x = input "x" : f32[2,2]
      %w = input "w" : f32[2,2]
      %y = matmul(%x, %w)
      %sum = reduce_sum(%y) {axes = [0, 1]}
      output "sum" %sum })");
    const Tensor numbers = Tensor::Of<float>({2, 2}, {1, 2, 3, 4});
    io::WriteTensorFile(Path("feed.npz"), {{"x", numbers}, {"w", numbers}});
  }
};

TEST_F(OrdinaryInput, DpSplitsTheBatchIfOnlyWeightsAreAnnotated) {
  EXPECT_THAT(Shell("tandem opt m.tdm --mesh dp=2,tp=2 --shard w=_,tp --rank 3 | grep 'input \"x\"'"),
              Exits(0, "f32[1,2]", "offsets = [1, 0]"));
  EXPECT_THAT(Shell("tandem check m.tdm --mesh dp=2,tp=2 --shard w=_,tp"), Exits(0, "same"));
  EXPECT_THAT(Shell("tandem check m.tdm --mesh dp=2,tp=2"), Exits(0, "Nothing is split over the axis 'tp'"));
}

TEST_F(OrdinaryInput, PipesAndClosedStreams) {
  EXPECT_THAT(Shell("cat feed.npz | tandem run m.tdm --ranks 2 --feed /dev/stdin"), Exits(0, "sum = 54"));
  EXPECT_THAT(Shell("tandem run <(cat m.tdm) --ranks 2 --feed <(cat feed.npz)"), Exits(0, "sum = 54"));
  EXPECT_THAT(Shell("tandem check m.tdm --ranks 2 --feed <(cat feed.npz)"), Exits(0, "same"));
  EXPECT_THAT(Shell("tandem run m.tdm --ranks 2 --feed feed.npz --json r.json <&- >&- 2>&- && cat r.json"),
              Exits(0, "54"));
}

TEST_F(OrdinaryInput, AFileNameMayHoldAComma) {
  Write("a,b.txt", std::string(100, 'x'));
  EXPECT_THAT(Shell("tandem run gpt:text=a,b.txt,layers=1"), Exits(0, "loss"));
  EXPECT_THAT(Shell("tandem run gpt:text=a,b.txt,layer=1"), Exits(2, "'layer'"));
}

TEST_F(OrdinaryInput, APipelineCanBeCutInsideWhatOptimisingWouldFuse) {
  Write("norm.tdm", R"(main {
    %x = input "x" : f32[4,8]
    %squares = mul(%x, %x)
    %mean = reduce_mean(%squares) {axes = [1], keep_dims = true}
    %safe = scale(%mean) {bias = 1e-5}
    %factor = rsqrt(%safe)
    %y = mul(%x, %factor)
    output "y" %y })");
  EXPECT_THAT(Shell("tandem opt norm.tdm -O"), Exits(0, "rms_norm"));
  EXPECT_THAT(Shell("tandem check norm.tdm -O --mesh pp=2 --cut mean"), Exits(0, "same"));
}

TEST_F(OrdinaryInput, APassThatIsListedTwiceHasChangedSomething) {
  const Outcome outcome = Shell("tandem check mlp --ranks 2 --pass fuse_all_reduce --pass fuse_all_reduce");
  EXPECT_THAT(outcome, Exits(0, "same"));
  EXPECT_THAT(outcome.output, Not(HasSubstr("changed nothing")));
}

TEST_F(OrdinaryInput, AWarningIsNotRepeatedAfterAFault) {
  io::WriteTensorFile(Path("bad.npz"),
                      {{"x", Tensor::Of<double>({1, 1}, {1})}, {"labels", Tensor::Of<int64_t>({1}, {99})}});
  EXPECT_EQ(Shell("tandem run mlp:features=1 --feed bad.npz 2>&1 | grep -c 'Converted the feed'").output, "1\n");
}

TEST_F(OrdinaryInput, AnUnknownAttributeIsAnErrorUnlessItHasANamespace) {
  const auto opt = [&](const std::string& text) {
    Write("a.tdm", text);
    return Shell("tandem opt a.tdm");
  };
  const auto with = [](const std::string& op) { return Str("main { %x = input \"x\" : f32[2,2]\n%y = ", op, " }"); };
  EXPECT_THAT(opt(with("softmax(%x) {dim = 0}")), Exits(2, "a.tdm:2:", "'dim'", "it takes axis"));
  EXPECT_THAT(opt("tandem 2 " + with("all_reduce(%x) {op = \"max\"}")), Exits(2, "'op'", "reduction"));
  EXPECT_THAT(opt(with("neg(%x) : f32[2,2] {shrad = 1}")), Exits(2, "'shrad'"));
  EXPECT_THAT(opt("variable \"w\" : f32[2] {trainble = true}"), Exits(2, "'trainble'", "trainable"));
  EXPECT_THAT(opt("attributes {sead = 1}"), Exits(2, "'sead'", "seed"));
  EXPECT_THAT(opt(with("neg(%x) {acme.mark = 1}")), Exits(0, "tandem 2", "acme.mark = 1"));
}

TEST_F(OrdinaryInput, Version1KeepsItsUnknownAttributesThroughBothForms) {
  Write("old.tdm",
        R"(tandem 1 main { %x = constant {value = dense<f32[]>[2]} %y = neg(%x) {marked = true} output "y" %y })");
  EXPECT_THAT(Shell("tandem opt old.tdm -o old.tdmb && tandem opt old.tdmb -o again.tdm && cat again.tdm && tandem run "
                    "again.tdm"),
              Exits(0, "tandem 2 lenient", "marked = true", "y = -2"));
  for (const char* command : {"opt", "run", "check --ranks 2"}) {
    EXPECT_EQ(Shell(Str("tandem ", command, " old.tdm 2>&1 | grep -c \"no attribute 'marked'\"")).output, "1\n")
        << command;
  }
}

using Explain = ShellTest;

TEST_F(Explain, CountsKernelsButNotViewsAndSaysWhyAnOpIsDecomposed) {
  Write("m.tdm", R"(main {
    %x = input "x" : f32[1000,500]
    %view = transpose(%x) {permutation = [1, 0]}
    %y = matmul(%view, %x)
    %unused = exp(%y)
    output "y" %y
  })");
  EXPECT_THAT(Shell("tandem opt m.tdm --explain"),
              Exits(0, "5.000        500.000  matmul %y", "500.000         1  in all", "decomposed ops: 0"));
  Write("narrow.tdm", R"(main { %x = input "x" : bf16[3,4] %y = softmax(%x) output "y" %y })");
  EXPECT_THAT(Shell("tandem opt narrow.tdm --explain"), Exits(0, "decomposed ops: 1", "takes no 16-bit floats"));
  EXPECT_THAT(Shell("tandem opt m.tdm --explain --device sim"), Exits(0, "2.000          0.000  copy for transpose"));
  EXPECT_THAT(Shell("tandem opt m.tdm --explain -o out.tdm"), Exits(2, "--explain"));
}

}  // namespace
}  // namespace tandem::cli
