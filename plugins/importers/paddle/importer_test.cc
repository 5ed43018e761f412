// Paddle's programs as a user gives them to `tandem`. testing/paddle compares each op with Paddle itself.
#include "io/tensor_file.h"
#include "plugins/importers/paddle/text_program.h"
#include "testing/cli/shell.h"

namespace tandem::importers::paddle_import {
namespace {

using cli::Exits;
using ::testing::ElementsAre;

Tensor Floats(const Shape& shape, const std::vector<double>& values) {
  return Tensor::FromValues({DType::kF32, shape}, values);
}

std::string Replaced(std::string text, const std::string& part, const std::string& by) {
  return text.replace(text.find(part), part.size(), by);
}

class PaddleImportTest : public cli::ShellTest {
 protected:
  void WriteProgram(const std::string& text, const std::string& name = "m") const {
    Write(name + ".json", ProgramJson(text));
  }
  void WriteFeed(const Attrs& tensors, const std::string& name = "feed") const {
    io::WriteTensorFile(Path(name + ".npz"), tensors);
  }
  std::vector<double> Saved(const std::string& name, const std::string& file = "out.npz") const {
    return io::ReadTensorFile(Path(file)).tensors.at(name).tensor.values();
  }
  cli::Outcome Printed(const std::string& text) const {
    WriteProgram(text);
    return Shell("tandem opt m.json");
  }
};

// The weight file has the bias first, since its name comes first.
const char* const kLinear = R"(
  w = parameter name="linear.w" : f32[2,1]
  b = parameter name="linear.b" : f32[1]
  x = data name="x" : f32[-1,2]
  product = matmul x w transpose_x=false transpose_y=false : f32[-1,1]
  add product b : f32[-1,1])";

TEST_F(PaddleImportTest, RunsAnInferenceModelOnAnyBatchAndMesh) {
  WriteProgram(kLinear);
  Write("m.pdiparams", WeightBytes({Floats({1}, {0.5}), Floats({2, 1}, {1, 10})}));
  WriteFeed({{"x", Floats({3, 2}, {1, 2, 3, 4, 5, 6})}});
  ASSERT_THAT(Shell("tandem run m.json --feed feed.npz --ranks 2 --out out.npz"), Exits(0));
  EXPECT_THAT(Saved("y0"), ElementsAre(21.5, 43.5, 65.5));
  EXPECT_THAT(Shell("tandem opt m.json --dim 'x[0]=7'"), Exits(0, "f32[7,1]"));
}

TEST_F(PaddleImportTest, TrainsParametersButNotBuffersOrStatistics) {
  WriteProgram(R"(
    buffer = parameter name="buffer" : !f32[1]
    gain = parameter name="gain" : f32[1]
    mean = parameter name="mean" : f32[1]
    variance = parameter name="variance" : f32[1]
    x = data name="x" : f32[2,1]
    y = batch_norm_ x mean variance gain buffer is_test=true momentum=0.5 epsilon=0.0 data_format="NCHW" use_global_stats=false trainable_statistics=false : f32[2,1] f32[1] f32[1] - - -
    sum y [] keepdim=false : f32[])");
  Write("m.pdiparams", WeightBytes({Floats({1}, {7}), Floats({1}, {3}), Floats({1}, {1}), Floats({1}, {4})}));
  WriteFeed({{"x", Floats({2, 1}, {3, 7})}});
  ASSERT_THAT(Shell("tandem run m.json --feed feed.npz --train y0 --optimizer sgd:lr=0.5 --save w.safetensors"),
              Exits(0));
  // The normalised rows are 1 and 3, so the gradient of the gain is 4.
  EXPECT_THAT(Saved("gain", "w.safetensors"), ElementsAre(1));
  EXPECT_THAT(Saved("buffer", "w.safetensors"), ElementsAre(7));
  EXPECT_THAT(Saved("mean", "w.safetensors"), ElementsAre(1));
  EXPECT_THAT(Saved("variance", "w.safetensors"), ElementsAre(4));
}

TEST_F(PaddleImportTest, TakesStepsWithTheProgramsOwnOptimizer) {
  WriteProgram(R"(
    w = parameter name="w" : f32[2]
    velocity = data name="velocity" : !f32[2]
    x = data name="x" : f32[2]
    dx dw = multiply_grad x w x axis=-1 : - f32[2]
    momentum_ w dw velocity 0.5 _ mu=0.5 use_nesterov=false regularization_method="" regularization_coeff=0.0 multi_precision=false rescale_grad=0.25 : f32[2] f32[2] -)");
  WriteProgram(R"(
    ones = full shape=[2] value=1.0 : f32[2]
    builtin.set_parameter ones parameter_name="w"
    zeros = full shape=[2] value=0.0 : f32[2]
    builtin.shadow_output zeros output_name="velocity")",
               "m.startup");
  WriteFeed({{"x", Floats({2}, {2, 4})}});
  ASSERT_THAT(Shell("tandem run m.json --feed feed.npz --steps 2 --save w.safetensors"), Exits(0));
  EXPECT_THAT(Saved("velocity", "w.safetensors"), ElementsAre(1.5, 6));
  EXPECT_THAT(Saved("w", "w.safetensors"), ElementsAre(-0.25, -4));
  EXPECT_THAT(Shell("tandem opt m.json --train y0"), Exits(2, "updates 'w' by itself", "leave out --train"));
}

TEST_F(PaddleImportTest, OnlyLaterReadersSeeAWriteInPlace) {
  WriteProgram(R"(
    x = data name="x" : f32[1]
    copy = assign x : f32[1]
    alias = share_data_ x : f32[1]
    scale_ x 10.0 bias=0.0 bias_after_scale=true : f32[1]
    concat (copy;alias;x) 0 : f32[3])");
  WriteFeed({{"x", Floats({1}, {2})}});
  ASSERT_THAT(Shell("tandem run m.json --feed feed.npz --out out.npz"), Exits(0));
  EXPECT_THAT(Saved("y0"), ElementsAre(2, 20, 20));
}

TEST_F(PaddleImportTest, RingsComeFromFlagsAndPeersArePositionsInThem) {
  WriteProgram(R"(send_v2 3.0 ring_id=12 peer=0 dynamic_shape=false
                  all_gather 0.0 ring_id=5 nranks=1 : f32[1])",
               "m0");
  WriteProgram("all_reduce_ 4.0 ring_id=5 reduce_type=3 : f32[1]", "m1");
  WriteProgram(R"(x = recv_v2 ring_id=12 peer=1 dtype="float32" out_shape=[1] dynamic_shape=false : f32[1]
                  all_reduce_ x ring_id=5 reduce_type=3 : f32[1])",
               "m2");
  const std::string run = "tandem run 'm{rank}.json' --out 'out{rank}.npz' --ring 12=2,0 --ring 5=0 ";
  ASSERT_THAT(Shell(run + "--ring 5=1,2"), Exits(0));
  EXPECT_THAT(Saved("y0", "out1.npz"), ElementsAre(12));
  EXPECT_THAT(Shell(run), Exits(2, "is in no ring with the id 5", "--ring 5=0,1"));
  EXPECT_THAT(Shell(run + "--ring 5=0,1,2"), Exits(2, "more than one ring"));
  EXPECT_THAT(Shell(run + "--ring 5=1,3"), Exits(2, "[1,3]", "number of ranks is 3"));
  EXPECT_THAT(Shell(run + "--ring 5=1,1"), Exits(2, "distinct ranks"));
  EXPECT_THAT(Shell(run + "--ring 5"), Exits(2, "ID=RANK,RANK"));
  EXPECT_THAT(Shell("tandem run mlp --ring 5=0"), Exits(2, "--ring is for imported programs"));
}

TEST_F(PaddleImportTest, ARewriteThatClaimsToHoldForAnyWeightsIsTriedOnOthers) {
  const std::string without_bias = Replaced(kLinear, "add product b", "assign product");
  WriteProgram(kLinear);
  WriteProgram(without_bias, "folded");
  WriteProgram(without_bias + "\n" +
                   R"({"rings": [], "shards": [], "stored": ["linear.b", "linear.w"], "holds_for_any_weights": true})",
               "dropped");
  for (const char* name : {"m", "folded", "dropped"}) {
    Write(Str(name, ".pdiparams"), WeightBytes({Floats({1}, {0}), Floats({2, 1}, {1, 10})}));
  }
  EXPECT_THAT(Shell("tandem check m.json --against folded.json"), Exits(0, "same", "may have folded them"));
  EXPECT_THAT(Shell("tandem check m.json --against dropped.json"), Exits(1, "different", "situation: aged"));
}

TEST_F(PaddleImportTest, AFusionIsTestedEvenIfItIsLoweredToWhatItReplaced) {
  WriteProgram(R"(y = matmul f32[3,2] f32[2,4] transpose_x=false transpose_y=false : f32[3,4]
                  add y f32[4] : f32[3,4])");
  WriteProgram(R"(fc f32[3,2] f32[2,4] f32[4] in_num_col_dims=1 activation_type="" : f32[3,4])", "fused");
  EXPECT_THAT(Shell("tandem check m.json --against fused.json"), Exits(0, "same"));
  EXPECT_THAT(Shell("tandem check m.json --against m.json"), Exits(3, "identical"));
}

TEST_F(PaddleImportTest, ARewriteMayDropOnlyACopyOfAnOutput) {
  for (const char* name : {"equal0", "equal1", "unequal0", "dropped0"}) WriteProgram("relu 1.0 : f32[1]", name);
  WriteProgram("relu 2.0 : f32[1]", "unequal1");
  WriteProgram("", "dropped1");
  EXPECT_THAT(Shell("tandem check 'equal{rank}.json' --against 'dropped{rank}.json'"), Exits(0, "same"));
  EXPECT_THAT(Shell("tandem check 'unequal{rank}.json' --against 'dropped{rank}.json'"),
              Exits(1, "'y0' on rank 1", "only in the model"));
}

TEST_F(PaddleImportTest, ListsAllUnsupportedOpsAtOnce) {
  WriteProgram("poisson f32[2] : f32[2]", "m.startup");
  EXPECT_THAT(Printed("a = atan f32[2] : f32[2]\n b = lgamma a : f32[2]\n atan b : f32[2]"),
              Exits(2, "atan: 2 nodes, such as op 1", "lgamma: 1 node", "poisson", "of the startup program"));
}

TEST_F(PaddleImportTest, RefusesWhatItWouldNotHonour) {
  EXPECT_THAT(Printed("relu f32[2] threshold=1.0 : f32[2]"), Exits(2, "op 1 (relu)", "'threshold' is not supported"));
  EXPECT_THAT(Printed("cumsum f32[2] 0 flatten=false exclusive=true reverse=false : f32[2]"),
              Exits(2, "'exclusive' is supported only as false"));
  EXPECT_THAT(Printed("relu c64[2] : c64[2]"), Exits(2, "element type '0.t_c64'"));
  EXPECT_THAT(Printed("relu f32[2] : f32[3]"), Exits(2, "comes to f32[2], but the file declares f32[3]"));
  EXPECT_THAT(Printed("relu f32[2] f32[2] : f32[2]"), Exits(2, "must have 1 operands, not 2"));
  EXPECT_THAT(Printed("reshape f32[2] i64[1] : f32[-1]"), Exits(2, "must be known before the program runs", "'x1'"));
}

TEST_F(PaddleImportTest, NamesTheFaultInABadProgramFile) {
  const std::string json = ProgramJson("relu f32[2] : f32[2]");
  const auto printed = [&](const std::string& bytes) {
    Write("m.json", bytes);
    return Shell("tandem opt m.json");
  };
  EXPECT_THAT(printed("\xEF\xBB\xBF" + json + "\r\n"), Exits(0, "relu"));
  EXPECT_THAT(printed(json.substr(0, 200)), Exits(2, "m.json", "cut off"));
  EXPECT_THAT(printed(R"({"model_type": "gpt2"})"), Exits(2, "not a program that Paddle saved"));
  EXPECT_THAT(printed(std::string(100000, '[') + std::string(100000, ']')),
              Exits(2, "not a program that Paddle saved"));
  EXPECT_THAT(printed("version https://git-lfs.github.com/spec/v1\n"), Exits(2, "git lfs pull"));
  EXPECT_THAT(printed(Replaced(json, "\"version\": 4", "\"version\": 5")), Exits(2, "version 5"));
  EXPECT_THAT(printed(Replaced(json, R"([{"%": 1}])", R"([{"%": 9}])")),
              Exits(2, "value 9, which no earlier op gives"));
  EXPECT_THAT(printed(Replaced(json, R"([{"%": 1}])", R"([{"%": -1}])")), Exits(2, "keyword argument"));
  EXPECT_THAT(printed(Replaced(json, "t_dtensor", "t_dist_dtensor")), Exits(2, "apply_dist2dense_pass"));
}

TEST_F(PaddleImportTest, NamesTheFaultInABadWeightFile) {
  EXPECT_THAT(Printed(kLinear), Exits(2, "'linear.b' has no first value", "m.pdiparams", "m.startup.json"));
  const std::string weights = WeightBytes({Floats({1}, {0}), Floats({2, 1}, {1, 10})});
  const auto printed = [&](const std::string& bytes) {
    Write("m.pdiparams", bytes);
    return Shell("tandem opt m.json");
  };
  EXPECT_THAT(printed(weights.substr(0, weights.size() - 1)), Exits(2, "m.pdiparams", "cut off"));
  EXPECT_THAT(printed(weights + weights), Exits(2, "holds more than"));
  EXPECT_THAT(printed(WeightBytes({Floats({1}, {0}), Floats({1, 2}, {1, 10})})), Exits(2, "should be 'linear.w'"));
  EXPECT_THAT(printed("\x80\x04 any pickle"), Exits(2, "a pickle, which Tandem never loads"));
}

}  // namespace
}  // namespace tandem::importers::paddle_import
