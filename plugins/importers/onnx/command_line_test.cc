// ONNX models as a user gives them to `tandem`.
#include "io/tensor_file.h"
#include "plugins/importers/onnx/text_model.h"
#include "testing/cli/shell.h"

namespace tandem::importers::onnx_import {
namespace {

using cli::Exits;
using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;

class OnnxCommandTest : public cli::ShellTest {
 protected:
  void WriteModel(const std::string& text) const { Write("m.onnx", TextModel(text).SerializeAsString()); }
  std::vector<double> Saved(const std::string& file, const std::string& name) const {
    return io::ReadTensorFile(Path(file)).tensors.at(name).tensor.values();
  }
};

const char* const kClassifier = R"(g (int64[batch,length] ids, int64[batch,length] mask) => (float[batch,3] logits)
  <float[3,2] table = {1, -2, 0.5, 3, -1, 0.25}, float[2] gain = {1, 2}, float[2] bias = {0, 1}, float[2] mean = {0, 0},
   float[2] variance = {1, 1}, float rate = {0.25}, bool on = {1}, int64[1] one = {1}, int64[1] two = {2}> {
  ["/embed/Gather"] rows = Gather(table, ids)
  real = Cast<to = 1>(mask)
  weights = Unsqueeze(real, two)
  masked = Mul(rows, weights)
  pooled = ReduceSum<keepdims = 0>(masked, one)
  normal, m, v = BatchNormalization<training_mode = 1>(pooled, gain, bias, mean, variance)
  dropped = Dropout(normal, rate, on)
  logits = Gemm<transB = 1>(dropped, table) })";

TEST_F(OnnxCommandTest, TrainsAsByHand) {
  WriteModel(R"(g (float[N,1] x) => (float[N,1] y) <float[1] w = {2}, float[1] b = {1}> {
    once = Mul(x, w) twice = Mul(once, w) y = Add(twice, b) })");
  io::WriteTensorFile(Path("feed.npz"),
                      {{"x", Tensor::Of<float>({3, 1}, {1, 2, 3})}, {"labels", Tensor::Of<float>({3, 1}, {5, 9, 10})}});
  ASSERT_THAT(Shell("tandem run m.onnx --feed feed.npz --loss mse --train loss --optimizer sgd:lr=0.125 --freeze 'b*' "
                    "--ranks 2 --save w.safetensors --out out.npz"),
              Exits(0));
  EXPECT_THAT(Saved("out.npz", "loss"), ElementsAre(3));
  // Only the last row is off, by 3: the gradient is 2 * 3 / 3 * (2 * w * x).
  EXPECT_THAT(Saved("w.safetensors", "w"), Pointwise(DoubleNear(1e-6), {2 - 0.125 * 24}));
  EXPECT_THAT(Saved("w.safetensors", "b"), ElementsAre(1));
}

TEST_F(OnnxCommandTest, DropoutAndBatchNormTrainAlikeOnOneRankAndOnThree) {
  WriteModel(kClassifier);
  io::WriteTensorFile(Path("feed.npz"), {{"ids", Tensor::Of<int64_t>({5, 2}, {0, 1, 2, 2, -1, 0, 1, 1, 0, 0})},
                                         {"mask", Tensor::Of<int64_t>({5, 2}, {1, 1, 1, 1, 1, 1, 1, 0, 1, 0})},
                                         {"labels", Tensor::Of<int64_t>({5}, {0, 2, -100, 1, 1})}});
  ASSERT_THAT(Shell("for n in 1 3; do tandem run m.onnx --feed feed.npz --batch 4 --loss cross_entropy --seed 5 "
                    "--optimizer sgd:lr=0.1 --steps 3 --ranks $n --save $n.safetensors || exit; done"),
              Exits(0));
  for (const char* name : {"table", "gain", "bias", "mean", "variance"}) {
    EXPECT_THAT(Saved("3.safetensors", name), Pointwise(DoubleNear(1e-5), Saved("1.safetensors", name))) << name;
  }
  EXPECT_NE(Saved("1.safetensors", "mean")[0], 0);
  EXPECT_NE(Saved("1.safetensors", "gain")[0], 1);
}

TEST_F(OnnxCommandTest, ACheckDrawsValidInputsAndSaysSo) {
  WriteModel(kClassifier);
  EXPECT_THAT(Shell("tandem check m.onnx --loss cross_entropy --train loss --ranks 2 --dim length=5 --seed 3 "
                    "--pass fuse_all_reduce"),
              Exits(0, "same", "batch=4", "no --feed", "ids i64[4,5] below 3", "labels i64[4] below 3"));
  EXPECT_THAT(Shell("tandem run m.onnx"), Exits(2, "'ids'", "--feed"));
}

TEST_F(OnnxCommandTest, NamesReachShardsFetchesAndErrors) {
  WriteModel(kClassifier);
  io::WriteTensorFile(Path("feed.npz"),
                      {{"ids", Tensor::Of<int64_t>({1, 2}, {2, 0})}, {"mask", Tensor::Of<int64_t>({1, 2}, {1, 1})}});
  ASSERT_THAT(Shell("tandem run m.onnx --feed feed.npz --mesh tp=2 --shard 'tab*=_,tp' --fetch /embed/Gather "
                    "--fetch pooled --out out.npz"),
              Exits(0));
  EXPECT_THAT(Saved("out.npz", "/embed/Gather"), ElementsAre(-1, 0.25, 1, -2));
  EXPECT_THAT(Saved("out.npz", "pooled"), ElementsAre(0, -1.75));
  io::WriteTensorFile(Path("feed.npz"),
                      {{"ids", Tensor::Of<int64_t>({1, 2}, {2, -4})}, {"mask", Tensor::Of<int64_t>({1, 2}, {1, 1})}});
  EXPECT_THAT(Shell("tandem run m.onnx --feed feed.npz"), Exits(1, "node '/embed/Gather'", "-4"));
}

TEST_F(OnnxCommandTest, BadInputIsAUsageError) {
  WriteModel(kClassifier);
  EXPECT_THAT(Shell("head -c 99 m.onnx >cut.onnx; tandem run cut.onnx --ranks 2"), Exits(2, "cut.onnx", "cut off"));
  EXPECT_THAT(Shell("tandem check gone.onnx -O"), Exits(2, "gone.onnx", "No such file"));
  EXPECT_THAT(Shell("tandem opt m.onnx --dim batch"), Exits(2, "NAME=N"));
  EXPECT_THAT(Shell("tandem opt m.onnx --loss hinge"), Exits(2, "cross_entropy or mse"));
  EXPECT_THAT(Shell("tandem opt m.onnx --loss mse --train loss --freeze tabel"), Exits(2, "'tabel'", "'table'"));
}

// The metadata is spelt as torch.onnx.export spells it.
class PyTorchExportTest : public OnnxCommandTest {
 protected:
  PyTorchExportTest() {
    model_.set_producer_name("pytorch");
    Note(*model_.mutable_graph(), "pkg.torch.export.ExportedProgram.graph_signature",
         "\n# inputs\np_in_weight: PARAMETER target='in.weight'\np_out_weight: PARAMETER target='out.weight'\n"
         "p_gain: PARAMETER target='gain'\np_other: PARAMETER target='other'\n"
         "b_freq: BUFFER target='freq' persistent=False\nids: USER_INPUT\n");
    Call(0, "embedding", "%p_out_weight, %ids, 0");
    Note(*model_.mutable_graph()->mutable_node(0), "pkg.torch.onnx.name_scopes", "['', 'in', 'embedding']");
    Call(3, "detach", "%embedding");
    io::WriteTensorFile(Path("feed.npz"), {{"ids", Tensor::Of<int64_t>({2}, {0, 1})}});
  }

  template <class Proto>
  static void Note(Proto& proto, const std::string& key, const std::string& value) {
    onnx::StringStringEntryProto& entry = *proto.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }

  void Call(int node, const std::string& op, const std::string& arguments) {
    Note(*model_.mutable_graph()->mutable_node(node), "pkg.torch.onnx.fx_node",
         Str("%", op, " : [num_users=1] = call_function[target=torch.ops.aten.", op, ".default](args = (", arguments,
             "), kwargs = {})"));
  }

  cli::Outcome Train(const std::string& flags = "") const {
    Write("M.ONNX", model_.SerializeAsString());
    return Shell("tandem run M.ONNX --feed feed.npz --train loss --optimizer sgd:lr=1 --ranks 2 --save w.safetensors " +
                 flags);
  }

  // The loss is the sum of h * h.detach(), where h is the rows times `freq` and `gain`.
  onnx::ModelProto model_ = TextModel(R"(g (int64[2] ids) => (float loss)
    <float[2,1] "out.weight" = {1, 2}, float[1] freq = {3}, float gain = {1}> {
    rows = Gather("out.weight", ids)
    turned = Mul(rows, freq)
    h = Mul(turned, gain)
    fixed = Identity(h)
    squares = Mul(h, fixed)
    loss = ReduceSum<keepdims = 0>(squares) })");
};

TEST_F(PyTorchExportTest, TrainsWhatPyTorchWould) {
  ASSERT_THAT(Train(), Exits(0, "Training 2 tensors, and leaving 1: freq."));
  EXPECT_THAT(Saved("w.safetensors", "freq"), ElementsAre(3));
  EXPECT_THAT(Saved("w.safetensors", "gain"), ElementsAre(1 - 9 - 36));
  EXPECT_THAT(Saved("w.safetensors", "out.weight"), ElementsAre(1, 2 - 18));
  EXPECT_THAT(Saved("w.safetensors", "in.weight"), ElementsAre(1, 2 - 18));
  EXPECT_THAT(Shell("tandem check M.ONNX --feed feed.npz --train loss --ranks 2"), Exits(0, "Training 2 tensors"));
}

TEST_F(PyTorchExportTest, ATiedWeightAnswersToItsOtherName) {
  ASSERT_THAT(Train("--fetch in.weight.grad --out out.npz"), Exits(0));
  EXPECT_THAT(Saved("out.npz", "in.weight.grad"), ElementsAre(0, 18));
  EXPECT_THAT(Train("--freeze in.weight"), Exits(0, "Training 1 tensor, and leaving 2"));
}

TEST_F(PyTorchExportTest, MergedParametersRunButDoNotTrain) {
  Call(2, "mul", "%embedding, %p_other");
  EXPECT_THAT(Train(), Exits(2, "merged 'other' into 'gain'", "optimize=False"));
  EXPECT_THAT(Shell("tandem run M.ONNX --feed feed.npz"), Exits(0, "loss = 45"));
}

TEST_F(PyTorchExportTest, ADroppedCallIsRefusedSinceItMayHaveHeldADetach) {
  Call(4, "mul", "%detach, %clone");
  EXPECT_THAT(Train(), Exits(2, "dropped the call 'clone'"));
}

TEST_F(OnnxCommandTest, TheOlderExportersMergedWeightsAreSeparated) {
  onnx::ModelProto model = TextModel(R"(g () => (float loss) <float[1] a = {2}> {
    ["Identity_0"] b = Identity(a)
    square = Mul(a, a) both = Add(square, b) loss = ReduceSum<keepdims = 0>(both) })");
  model.set_producer_name("pytorch");
  Write("m.onnx", model.SerializeAsString());
  ASSERT_THAT(Shell("tandem run m.onnx --train loss --optimizer sgd:lr=1 --save w.safetensors"), Exits(0));
  EXPECT_THAT(Saved("w.safetensors", "a"), ElementsAre(2 - 4));
  EXPECT_THAT(Saved("w.safetensors", "b"), ElementsAre(2 - 1));
}

TEST_F(OnnxCommandTest, PluginsListsTheOps) {
  ASSERT_THAT(Shell("tandem plugins --json p.json"), Exits(0));
  std::vector<std::string> names;
  for (const Attrs& op : Json("p.json").AsDict().get<std::vector<Attrs>>("onnx_ops")) {
    names.push_back(op.get<std::string>("name"));
  }
  EXPECT_GE(names.size(), 90U);
}

}  // namespace
}  // namespace tandem::importers::onnx_import
