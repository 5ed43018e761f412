// What ONNX's own node tests leave out: whole graphs, old opsets, training and bad files.
#include "tandem/importer.h"

#include <cmath>
#include <filesystem>
#include <fstream>

#include "plugins/importers/onnx/text_model.h"
#include "tandem/executor.h"
#include "tandem/ops/reduce.h"
#include "tandem/variables.h"
#include "testing/support/matchers.h"

namespace tandem::importers::onnx_import {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;
using Numbers = std::vector<double>;
using Names = std::vector<std::string>;

constexpr Code kBad = Code::kInvalidArgument;

std::string Write(const std::string& name, const std::string& bytes) {
  const std::filesystem::path path = ::testing::TempDir() + "models/" + name;
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

Module Load(const onnx::ModelProto& model, const Attrs& options = {}) {
  const Module module;
  Import(Write("m.onnx", model.SerializeAsString()), options, module);
  module.Verify();
  return module;
}

std::function<void()> Loading(const onnx::ModelProto& model, const Attrs& options = {}) {
  return [=] { Load(model, options); };
}

Tensor Floats(const Shape& shape, const Numbers& values) { return Tensor::FromValues({DType::kF32, shape}, values); }

Tensor Fetched(const Module& module, const Attrs& feeds, const Fetch& fetch = "y") {
  const Executor executor;
  executor.Run(module.startup());
  return executor.Run(module.main(), feeds, {fetch})[0];
}

Names OpsOf(const Module& module) {
  Names names;
  for (const Op op : module.main().ops()) names.emplace_back(op.name());
  return names;
}

Names Trainable(const Module& module) {
  Names names;
  for (const Value variable : module.variables()) {
    if (variable.has("trainable")) names.push_back(variable.name());
  }
  return names;
}

const char* const kFlatten =
    R"(g (float[N,2,3] x) => (float[N,6] y) <int64 zero = {0}, int64[1] axes = {0}, int64[1] rest = {-1}> {
  shape = Shape(x)
  rows = Gather(shape, zero)
  list = Unsqueeze(rows, axes)
  target = Concat<axis = 0>(list, rest)
  y = Reshape(x, target) })";

TEST(Importer, FoldsShapeArithmeticAwayUnlessItIsAskedFor) {
  const Module module = Load(TextModel(kFlatten), {{"dims", Attrs{{"N", 5}}}});
  EXPECT_THAT(OpsOf(module), ElementsAre("input", "reshape", "output"));
  EXPECT_EQ(module.main().Find("y").shape(), (Shape{5, 6}));
  const Module kept =
      Load(TextModel(kFlatten), {{"feed_shapes", Attrs{{"x", Shape{4, 2, 3}}}}, {"keep", Names{"target"}}});
  EXPECT_THAT(Fetched(kept, {}, "target").values(), ElementsAre(4, -1));
}

TEST(Importer, DimensionsMustBeBoundAndAgree) {
  const Attrs fed{{"x", Shape{4, 2, 3}}};
  EXPECT_THAT(Loading(TextModel(kFlatten)), FailsWith(kBad, "'x'", "f32[N,2,3]", "--feed"));
  EXPECT_THAT(Loading(TextModel(kFlatten), {{"dims", Attrs{{"M", 5}}}}), FailsWith(kBad, "'M'", "[N]"));
  EXPECT_THAT(Loading(TextModel(kFlatten), {{"dims", Attrs{{"N", 5}}}, {"feed_shapes", fed}}),
              FailsWith(kBad, "'N' is 5 in --dim, but 4"));
  EXPECT_THAT(Loading(TextModel(kFlatten), {{"dims", Attrs{{"N", INT64_MAX}}}}), FailsWith(kBad, "overflows"));
}

TEST(Importer, TakesOneBranchOfAnIfOnAConstant) {
  const onnx::ModelProto model = TextModel(R"(g (float[N] x) => (float[N] y) <int64 two = {2}> {
    size = Size(x)
    pair = Equal(size, two)
    y = If(pair) <then_branch = t () => (float[N] a) { a = Neg(x) }, else_branch = e () => (float[N] b) { b = Acos(x) }> })");
  const Module module = Load(model, {{"dims", Attrs{{"N", 2}}}});
  EXPECT_THAT(OpsOf(module), ElementsAre("input", "neg", "output"));
  EXPECT_THAT(Loading(model, {{"dims", Attrs{{"N", 3}}}}), FailsWith(Code::kUnimplemented, "Acos: 1 node"));
}

TEST(Importer, AShapeComesFromAnInputOnlyIfItsFeedIsFixed) {
  const onnx::ModelProto model = TextModel("g (float[6] x, int64[2] s) => (float[A,B] y) { y = Reshape(x, s) }");
  EXPECT_THAT(Loading(model), FailsWith(kBad, "Reshape", "the input 's'"));
  const Module module = Load(model, {{"feeds", Attrs{{"s", Tensor::Of<int32_t>({2}, {3, 2})}}}});
  EXPECT_EQ(module.main().Find("y").shape(), (Shape{3, 2}));
}

TEST(Importer, ExpandsLocalFunctionsWithTheirAttributes) {
  const Module module = Load(TextModel(R"(g (float[2] x) => (float[2] y) {
      ["first"] h = local.Twice<slope = 0.5>(x)
      y = local.Leak(h) }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Twice <slope> (a) => (c) { b = local.Leak<slope: float = @slope>(a) c = Add(b, b) }
    <domain: "local", opset_import: ["": 21]>
    Leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) })"));
  const Attrs feeds{{"x", Floats({2}, {-8, 3})}};
  EXPECT_THAT(Fetched(module, feeds).values(), ElementsAre(-2, 6));
  EXPECT_THAT(Fetched(module, feeds, "first/b").values(), ElementsAre(-4, 3));
}

TEST(Importer, NamesSurviveEvenIfTheyAreNumbersOrAliases) {
  const Module module = Load(TextModel(R"(g (float[2] x) => (float[2] y) <float[2] "1" = {10, 20}> {
      y = Neg(alias)
      ["/block/add"] "3" = Add("2", "1")
      "2" = Softsign(x)
      alias = Identity("3") })"),
                             {{"keep", Names{"alias", "/block/add"}}});
  const Attrs feeds{{"x", Floats({2}, {1, -1})}};
  EXPECT_THAT(Fetched(module, feeds, "2").values(), ElementsAre(0.5, -0.5));
  for (const char* name : {"3", "alias", "/block/add"}) {
    EXPECT_THAT(Fetched(module, feeds, name).values(), ElementsAre(10.5, 19.5)) << name;
  }
  const Op add = module.main().Find("3").producer();
  EXPECT_EQ(add.get<std::string>("loc"), "node '/block/add' (Add) of m.onnx");
  EXPECT_EQ(add.get<std::string>("scope"), "block");
}

struct Example {
  int opset;
  // Of the input x, which holds 1, 2, 3 and so on.
  Shape shape;
  const char* initializers;
  const char* nodes;
  Numbers expected;
};

TEST(Importer, LowersOpsAsTheirOpsetDefinesThem) {
  const Example examples[] = {
      {11, {1, 2, 2}, "", "y = Softmax(x)", {0.0320586, 0.0871443, 0.2368828, 0.6439143}},
      {13, {1, 2, 2}, "", "y = Softmax<axis = 1>(x)", {0.1192029, 0.1192029, 0.8807971, 0.8807971}},
      {11, {2, 3}, "", "y = ReduceProd<axes = [1], keepdims = 0>(x)", {6, 120}},
      {11, {1, 4}, "", "s = Squeeze<axes = [0]>(x) a, y = Split<split = [1, 3]>(s)", {2, 3, 4}},
      {11, {2}, "", "y = Dropout<ratio = 0.5>(x)", {1, 2}},
      {7,
       {4},
       "",
       "c = Clip<min = 2.0>(x) s = Slice<starts = [0], ends = [-1]>(c) y = Pad<pads = [1, 0], value = 9.0>(s)",
       {9, 2, 2, 3}},
      {8, {2}, "", "y = Upsample<scales = [2.0], mode = \"linear\">(x)", {1, 1.5, 2, 2}},
      {9, {3}, "", "v, i = TopK<k = 2>(x) y = Scatter(x, i, x2) x2 = Neg(v)", {1, -2, -3}},
      {10, {3}, "float[1] s = {1.5}", "y = Resize(x, s)", {1, 1, 2, 3}},
      {11, {1, 2}, "float[2] g = {2, 3}", "y = LayerNormalization<epsilon = 0.0>(x, g)", {-2, 3}},
      {13,
       {5},
       "float s = {2}, uint8 z = {254}",
       "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)",
       {0, 2, 2, 2, 2}},
      {13,
       {2, 2},
       "int8[2] z = {1, -1}, uint8[2,1] w = {1, 2}",
       "q = Cast<to = 3>(x) p = MatMulInteger(q, w, z) y = Cast<to = 1>(p)",
       {2, 14}},
      {13, {4}, "", "q, s, z = DynamicQuantizeLinear(x) y = Cast<to = 1>(q)", {64, 127, 191, 255}},
      {14,
       {1, 1, 3},
       "float[1,1,2] w = {1, -2}, float[1] b = {3.5}",
       "y = com.microsoft.FusedConv<activation = \"LeakyRelu\", activation_params = [0.5]>(x, w, b)",
       {0.5, -0.25}},
      {14,
       {2, 1},
       "float[1,1] w = {-1}, float[1] b = {3}",
       "y = com.microsoft.FusedGemm<alpha = 2.0, activation = \"LeakyRelu\", activation_alpha = 0.5>(x, w, b)",
       {1, -0.5}},
      {14, {2, 2}, "", "y = com.microsoft.FusedMatMul<transA = 1, alpha = 0.5>(x, x)", {5, 7, 7, 10}},
      {14, {1}, "float[1] b = {-2}", "y = com.microsoft.BiasGelu(x, b)", {-0.1586553}},
      {14, {1}, "", "y = com.microsoft.FastGelu(x)", {0.8411920}},
      {14, {1}, "", "y = com.microsoft.QuickGelu(x)", {0.8457958}},
      {14,
       {1, 2},
       "float[2] g = {2, 3}, float[2] b = {9, 0}",
       "n, , , s = com.microsoft.SkipLayerNormalization(x, x, g, g, b) y = Add(n, s)",
       {15, 4}},
      {14,
       {1, 2},
       "float[2] g = {5, 5}, float[2] b = {1, 0}",
       "y = com.microsoft.SkipSimplifiedLayerNormalization(x, x, g, b)",
       {4.2426407, 5.6568542}},
      {14,
       {1, 3, 1},
       "float[1,3] w = {0, 0, 1}, float[3] b = {0, 0, 1}, int32[1] ends = {2}",
       "y = com.microsoft.Attention<num_heads = 1, unidirectional = 1>(x, w, b, ends)",
       {2, 2.5, 2.5}},
      {14, {1, 2, 1}, "", "y = com.microsoft.MultiHeadAttention<num_heads = 1>(x, x, x)", {1.7310586, 1.8807971}},
      {21,
       {7},
       "int64[1] a = {-2}, int64[1] b = {-99}, int64[1] c = {0}, int64[1] d = {-2}",
       "y = Slice(x, a, b, c, d)",
       {6, 4, 2}},
      {21,
       {7},
       "int64[1] a = {1}, int64[1] b = {9223372036854775807}, int64[1] c = {0}, int64[1] d = {3}",
       "y = Slice(x, a, b, c, d)",
       {2, 5}},
      {21, {4}, "int64[2] p = {-1, 3}", "y = Pad<mode = \"reflect\">(x, p)", {2, 3, 4, 3, 2, 3}},
      {21, {2, 3}, "int64[2] i = {-1, 0}", "y = Gather<axis = 1>(x, i)", {3, 1, 6, 4}},
      {21,
       {2, 3},
       "int64[1,2] i = {1, 0}, float[1,2] u = {10, 20}",
       "y = ScatterElements<reduction = \"add\">(x, i, u)",
       {1, 22, 3, 14, 5, 6}},
      {21, {2, 2}, "float[2] v = {1, -1}", "y = Einsum<equation = \"ij,jk,k\">(x, x, v)", {-3, -7}},
      {21, {2, 2}, "", "i = Cast<to = 7>(x) p = MatMul(i, i) y = Cast<to = 1>(p)", {7, 10, 15, 22}},
      {21,
       {1, 2, 3},
       "float[2,1,2] w = {1, 1, 1, -1}",
       "y = Conv<group = 2, pads = [1, 0]>(x, w)",
       {1, 3, 5, -4, -1, -1}},
      {21,
       {1, 1, 5},
       "",
       "y = AveragePool<kernel_shape = [3], strides = [2], pads = [1, 0], ceil_mode = 1, count_include_pad = 1>(x)",
       {1, 3, 4.5}},
      {21, {2}, "float f = {-20}", "m = Mul(x, f) s = Softplus(m) y = Log(s)", {-20, -40}},
      {21, {1, 2}, "float[2] g = {2, 3}", "y = LayerNormalization<epsilon = 0.0>(x, g)", {-2, 3}},
  };
  for (const Example& example : examples) {
    const Module module = Load(
        TextModel(Str("g (float", example.shape, " x) => (float y) <", example.initializers, "> {", example.nodes, "}"),
                  example.opset));
    Numbers counting(ElementCount(example.shape));
    for (size_t i = 0; i < counting.size(); ++i) counting[i] = static_cast<double>(i + 1);
    EXPECT_THAT(Fetched(module, {{"x", Floats(example.shape, counting)}}).values(),
                Pointwise(DoubleNear(1e-5), example.expected))
        << example.nodes;
  }
}

const char* const kNormalized = R"(g (float[4,1] x) => (float[4,1] y)
  <float[1] gain = {2}, float[1] bias = {1}, float[1] mean = {10}, float[1] variance = {20}, float half = {0.5},
   float[2] scales = {1, 1}> {
  n, m, v = BatchNormalization<training_mode = 1, epsilon = 0.0, momentum = 0.5>(x, gain, bias, mean, variance)
  r = Resize(n, , scales)
  twice = Mul(r, gain)
  y = Mul(twice, half) })";

TEST(Importer, TakesTensorsOutOfASplitSequence) {
  const auto model = [](const std::string& nodes) {
    return TextModel(
        "g (float[1,5] x) => (y) <int64 zero = {0}, int64 two = {2}, int64 last = {-1}, "
        "int64[2] sizes = {1, 4}> {" +
        nodes + "}");
  };
  const auto y = [&](const std::string& nodes) {
    return Fetched(Load(model(nodes)), {{"x", Floats({1, 5}, {1, 2, 3, 4, 5})}});
  };
  EXPECT_EQ(y("s = SplitToSequence<axis = 1>(x, two) y = SequenceAt(s, zero)"), Floats({1, 2}, {1, 2}));
  EXPECT_EQ(y("s = SplitToSequence<axis = 1, keepdims = 0>(x, two) y = SequenceAt(s, two)"), Floats({1, 1}, {5}));
  EXPECT_EQ(y("s = SplitToSequence<axis = -1>(x, sizes) y = SequenceAt(s, last)"), Floats({1, 4}, {2, 3, 4, 5}));
  EXPECT_EQ(y("s = SplitToSequence<axis = 1, keepdims = 0>(x) y = SequenceAt(s, two)"), Floats({1}, {3}));
  EXPECT_THAT(Loading(model("s = SplitToSequence(x) y = SequenceAt(s, two)")), FailsWith(kBad, "no position 2"));
  EXPECT_THAT(Loading(model("s = SplitToSequence(x, zero) y = SequenceAt(s, zero)")), FailsWith(kBad, "positive"));
  EXPECT_THAT(Loading(model("y = SequenceAt(x, zero)")), FailsWith(kBad, "'x' is not a sequence"));
  EXPECT_THAT(Loading(model("y = SplitToSequence(x)")), FailsWith(Code::kUnimplemented, "only SequenceAt"));
}

TEST(Importer, TrainsWeightsAndTracksStatistics) {
  onnx::ModelProto model = TextModel(kNormalized);
  const Attrs feeds{{"x", Floats({4, 1}, {1, 1, 7, 7})}};
  for (const auto& [exporter, variance] : {std::pair{"other", 14.5}, {"pytorch", 16}}) {
    model.set_producer_name(exporter);
    const Module module = Load(model, {{"training", true}});
    EXPECT_THAT(Trainable(module), ElementsAre("gain", "bias"));
    const Executor executor;
    executor.Run(module.startup());
    EXPECT_THAT(executor.Run(module.main(), feeds).get<Tensor>("y").values(),
                Pointwise(DoubleNear(1e-6), {-1, -1, 3, 3}));
    EXPECT_EQ(executor.scope().Get("mean").at(0), 7);
    EXPECT_NEAR(executor.scope().Get("variance").at(0), variance, 1e-5);
  }
  model.mutable_graph()->mutable_node(0)->set_input(3, "bias");
  EXPECT_THAT(Loading(model, {{"training", true}}), FailsWith(kBad, "'bias' is both"));
}

TEST(Importer, AlignsCornersAsTheExporterMeans) {
  onnx::ModelProto model = TextModel(R"(g (float[3] x) => (float[4] y) <float[1] scale = {1.5}> {
    y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, , scale) })");
  const Attrs feeds{{"x", Floats({3}, {0, 21, 42})}};
  EXPECT_THAT(Fetched(Load(model), feeds).values(), Pointwise(DoubleNear(1e-5), {0, 12, 24, 36}));
  model.set_producer_name("pytorch");
  EXPECT_THAT(Fetched(Load(model), feeds).values(), Pointwise(DoubleNear(1e-5), {0, 14, 28, 42}));
}

TEST(Importer, TrainsPaddlePaddlesWeightsButNoOtherConstants) {
  EXPECT_THAT(Trainable(Load(TextModel(R"(g (float[2] x) => (float[2] y) {
    "linear_0.w_0" = Constant<value = float[2] {1, 2}>()
    other = Constant<value = float[2] {3, 4}>()
    y = Sum(x, "linear_0.w_0", other) })"))),
              ElementsAre("linear_0.w_0"));
}

TEST(Importer, TheFirstOfEqualMaximaTakesAPoolsGradient) {
  const Module module = Load(TextModel("g (float[1,1,2,2] x) => (float y) { y = MaxPool<kernel_shape = [2, 2]>(x) }"),
                             {{"training", true}});
  const Value gradient = Gradients(module.main().Find("y"), {module.main().Find("x")})[0];
  EXPECT_THAT(Fetched(module, {{"x", Floats({1, 1, 2, 2}, {1, 5, 5, 5})}}, gradient).values(), ElementsAre(0, 1, 0, 0));
}

TEST(Importer, AConvolutionDropsItsBiasOnlyIfThatIsConstantZeros) {
  const auto convolution = [](const char* bias) {
    return Load(TextModel(Str("g (float[1,1,1] x, float[2,1,1] w) => (float[1,2,1] y) { b = Constant<value_floats = ",
                              bias, ">() y = Conv(x, w, b) }")));
  };
  EXPECT_EQ(convolution("[0.0, 0.0]").main().Find("y").producer().name(), "convolution");
  const Attrs feeds{{"x", Floats({1, 1, 1}, {2})}, {"w", Floats({2, 1, 1}, {3, 4})}};
  EXPECT_THAT(Fetched(convolution("[0.0, 1.0]"), feeds).values(), ElementsAre(6, 9));
}

TEST(Importer, DropoutsMaskSaysWhatItKept) {
  const Module module = Load(TextModel(R"(g (float[64] x) => (float[64] y, bool[64] mask)
    <float rate = {0.5}, bool on = {1}> { y, mask = Dropout(x, rate, on) })"));
  const Attrs feeds{{"x", Floats({64}, Numbers(64, 0.5))}};
  const Numbers kept = Fetched(module, feeds, "mask").values();
  EXPECT_EQ(Fetched(module, feeds).values(), kept);
  EXPECT_NEAR(std::count(kept.begin(), kept.end(), 1.0), 32, 16);
}

TEST(Importer, ListsAllUnsupportedOpsAtOnce) {
  EXPECT_THAT(Loading(TextModel(R"(g (float[2] x) => (float[2] y) {
                ["one"] a = Acos(x)
                b = Acos(a)
                ["theirs"] c = acme.Thing(b)
                y = local.F(c) }
              <domain: "local", opset_import: ["": 21]> F (a) => (b) { b = NonZero(a) })")),
              FailsWith(Code::kUnimplemented, "Acos: 2 nodes, such as node 'one'", "acme.Thing: 1 node, node 'theirs'",
                        "NonZero: 1 node"));
  const std::string clip = "g (float[2] x) => (float[2] y) { y = Clip<min = 0.0>(x) }";
  EXPECT_THAT(Loading(TextModel(clip, 5)), FailsWith(Code::kUnimplemented, "Clip in opset 5"));
  EXPECT_THAT(Loading(TextModel(clip, 999)), FailsWith(kBad, "opset 999"));
}

TEST(Importer, RefusesWhatItWouldIgnoreOfAFusedOp) {
  const auto loading = [](const std::string& node) {
    return Loading(TextModel("g (float[1,1,1] x) => (float y) {" + node + "}"));
  };
  EXPECT_THAT(loading("y = com.microsoft.MultiHeadAttention<num_heads = 1>(x, x, x, , , , x, x)"),
              FailsWith(Code::kUnimplemented, "its input 6"));
  EXPECT_THAT(loading("y = com.microsoft.FastGelu<new = 1>(x)"), FailsWith(Code::kUnimplemented, "'new'"));
  EXPECT_THAT(loading("y = com.microsoft.FusedConv<activation = \"If\">(x, x)"), FailsWith(kBad, "'If'"));
}

TEST(Importer, RefusesBadNodes) {
  const auto loading = [](const std::string& nodes) {
    return Loading(TextModel(
        "g (float[1,1,4] x) => (float y) <int64[2] big = {4294967296, 4294967296}, int64 five = {5}> {" + nodes + "}"));
  };
  EXPECT_THAT(loading("[\"r\"] y = Relu<slope = 1>(x)"), FailsWith(kBad, "node 'r' (Relu)", "slope"));
  EXPECT_THAT(loading("y = Gelu<approximate = \"fast\">(x)"), FailsWith(kBad, "'approximate' is 'fast'"));
  EXPECT_THAT(loading("y = Cast<to = 8>(x)"), FailsWith(Code::kUnimplemented, "string"));
  EXPECT_THAT(loading("y = Cast<to = 7>(x)"), FailsWith(kBad, "declared as f32"));
  EXPECT_THAT(loading("y = MaxPool<kernel_shape = [2], strides = [0]>(x)"), FailsWith(kBad, "'strides'"));
  EXPECT_THAT(loading("y = ConvTranspose<auto_pad = \"SAME_UPPER\", strides = [5]>(x, x)"),
              FailsWith(kBad, "'auto_pad'"));
  EXPECT_THAT(loading("none = Shape<end = 0>(x) y = Squeeze(x, none)"), FailsWith(kBad, "axes is empty"));
  EXPECT_THAT(loading("y = Gather(x, five)"), FailsWith(kBad, "the index 5"));
  EXPECT_THAT(loading("y = ConstantOfShape(big)"), FailsWith(kBad, "too many elements"));
  EXPECT_THAT(loading("y = Add(x, nothing)"), FailsWith(kBad, "'nothing' is not defined"));
  EXPECT_THAT(loading("y = Neg(x) y = Abs(x)"), FailsWith(kBad, "'y' is defined twice"));
  EXPECT_THAT(loading("y = Neg(a) [\"loop\"] a = Add(x, b) b = Neg(a)"), FailsWith(kBad, "cycle", "'loop'"));
  EXPECT_THAT(Loading(TextModel(R"(g (float x) => (float y) { y = local.F(x) }
                <domain: "local", opset_import: ["local": 1]> F (a) => (b) { b = local.F(a) })")),
              FailsWith(kBad, "'F' calls itself"));
}

onnx::ModelProto WithExternalWeight(const std::string& location, const std::string& offset = "4") {
  onnx::ModelProto model = TextModel("g () => (float[2] y) <float[2] w = {0, 0}> { y = Neg(w) }");
  onnx::TensorProto& weight = *model.mutable_graph()->mutable_initializer(0);
  weight.set_data_location(onnx::TensorProto::EXTERNAL);
  for (const auto& [key, value] : {std::pair{"location", location}, {"offset", offset}}) {
    weight.add_external_data()->set_key(key);
    weight.mutable_external_data()->rbegin()->set_value(value);
  }
  return model;
}

TEST(Importer, ReadsWeightFilesOnlyInTheModelsFolder) {
  const float numbers[] = {1, 2, 3};
  const std::string outside = Write("../outside.bin", {reinterpret_cast<const char*>(numbers), sizeof numbers});
  std::filesystem::create_symlink(outside, Write("weights/empty", "") + ".link");
  EXPECT_THAT(Fetched(Load(WithExternalWeight("weights/empty.link")), {}).values(), ElementsAre(-2, -3));
  EXPECT_THAT(Loading(WithExternalWeight("weights/../../outside.bin")), FailsWith(kBad, "'w'", "climbs out"));
  EXPECT_THAT(Loading(WithExternalWeight(outside)), FailsWith(kBad, "is absolute"));
  EXPECT_THAT(Loading(WithExternalWeight("gone.bin")), FailsWith(Code::kNotFound, "gone.bin is missing"));
  EXPECT_THAT(Loading(WithExternalWeight("weights")), FailsWith(kBad, "not a regular file"));
  EXPECT_THAT(Loading(WithExternalWeight("weights/empty.link", "5")), FailsWith(kBad, "cut off"));
  EXPECT_THAT(Loading(WithExternalWeight("weights/empty.link", "-4")), FailsWith(kBad, "'-4'"));
  Write("pointer", "version git-lfs/spec/v1\noid sha256:00\nsize 12\n");
  EXPECT_THAT(Loading(WithExternalWeight("pointer")), FailsWith(kBad, "Git LFS pointer"));
}

TEST(Importer, ReadsBytesAndFilesOfAnyNameAlike) {
  const std::string bytes =
      TextModel("g (float[N] x) => (float[N] y) <float[2] w = {3, 4}> { y = Mul(x, w) }").SerializeAsString();
  const Attrs options{{"dims", Attrs{{"N", 2}}}};
  const Module from_file;
  Import("onnx", Write("model.bin", bytes), options, from_file);
  const Module from_bytes;
  ImportBytes("onnx", std::string(bytes), "in/memory", options, from_bytes);
  for (const Module& module : {from_file, from_bytes}) {
    EXPECT_THAT(Fetched(module, {{"x", Floats({2}, {1, 2})}}).values(), ElementsAre(3, 8));
  }
  EXPECT_EQ(from_bytes.main().Find("y").producer().get<std::string>("loc"), "the Mul node of 'y' of in/memory");
}

TEST(Importer, RefusesBytesThatAreDamagedOrNameAWeightFile) {
  const auto loading = [](const std::string& bytes) {
    return [=] { ImportBytes("onnx", bytes, ::testing::TempDir() + "models/m.onnx", {}, Module()); };
  };
  // The weight file is where a model of that path would find it, and must still not be read.
  Write("beside.bin", std::string(12, '\0'));
  const std::string external = WithExternalWeight("beside.bin").SerializeAsString();
  EXPECT_THAT(loading(external), FailsWith(kBad, "m.onnx", "'w'", "'beside.bin'", "given as bytes", "model's path"));
  EXPECT_THAT(loading(""), FailsWith(kBad, "m.onnx", "is empty"));
  EXPECT_THAT(loading(external.substr(0, external.size() / 2)), FailsWith(kBad, "cut off"));
}

TEST(Importer, RefusesATensorThatLiesAboutItsSize) {
  onnx::ModelProto model = TextModel("g () => (float[2] y) <float[2] w = {0, 0}> { y = Neg(w) }");
  onnx::TensorProto& weight = *model.mutable_graph()->mutable_initializer(0);
  weight.add_dims(int64_t{1} << 40);
  EXPECT_THAT(Loading(model), FailsWith(kBad, "'w'", "the file holds 2"));
  weight.add_dims(int64_t{1} << 40);
  EXPECT_THAT(Loading(model), FailsWith(kBad, "'w'", "overflows"));
}

TEST(Importer, RefusesANulInAName) {
  const onnx::ModelProto sound = TextModel("g (float x, float unused) => (y) { y = Neg(x) z = Abs(x) }");
  onnx::ModelProto input = sound;
  input.mutable_graph()->mutable_input(1)->set_name(Str("a", '\0', "b"));
  EXPECT_THAT(Loading(input), FailsWith(kBad, "NUL", "'a'"));
  onnx::ModelProto result = sound;
  result.mutable_graph()->mutable_node(1)->set_output(0, Str("a", '\0', "b"));
  EXPECT_THAT(Loading(result), FailsWith(kBad, "the Abs node of 'a?b'", "NUL"));
}

TEST(Importer, ComputesNoHugeTensorWhileReading) {
  const std::string total = R"(g () => (y) <int64[1] big = {1099511627776}> {
    ones = ConstantOfShape<value = int64[1] {1}>(big)
    total = ReduceSum(ones) )";
  EXPECT_THAT(OpsOf(Load(TextModel(total + "y = Neg(total) }"))),
              ElementsAre("fill_constant", "reduce_sum", "neg", "output"));
  EXPECT_THAT(Loading(TextModel(total + "y = ConstantOfShape(total) }")),
              FailsWith(Code::kResourceExhausted, "i64[1099511627776], which is too large"));
}

TEST(Importer, RefusesEveryCutFileAndSurvivesEveryDamagedOne) {
  onnx::ModelProto model = TextModel(kNormalized);
  model.mutable_opset_import()->RemoveLast();
  const std::string bytes = model.SerializeAsString();
  for (size_t size = 1; size < bytes.size(); ++size) {
    EXPECT_THAT([&] { Import(Write("cut.onnx", bytes.substr(0, size)), {}, Module()); }, FailsWith(kBad, "cut off"));
    std::string damaged = bytes;
    damaged[size] ^= static_cast<char>(1 << size % 8);
    try {
      Import(Write("damaged.onnx", damaged), {}, Module());
    } catch (const Error& error) {
      EXPECT_NE(error.code(), Code::kInternal) << error.what();
    }
  }
}

}  // namespace
}  // namespace tandem::importers::onnx_import
