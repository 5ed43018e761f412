// Compares the CUDA kernels with the CPU's where the op cases do not reach: at the sizes that take a GPU's other
// paths, in errors, and over whole training runs. It runs in the host's simulator, unless TANDEM_TEST_DEVICE=cuda.
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "tandem/compile.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/matmul.h"
#include "tandem/ops/nn.h"
#include "tandem/ops/random.h"
#include "tandem/ops/reduce.h"
#include "tandem/ops/shape.h"
#include "tandem/plugin.h"
#include "testing/conformance/ops/run_case.h"
#include "testing/conformance/ops/test_device.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

using enum DType;
using Builder = std::function<Values(const CaseGraph&)>;

const std::string kDevice = TestDevice("cuda_host");
const std::vector<DType> kEveryWidth = {kU8, kBF16, kF32, kI64};

CaseInput Ids(Shape shape, double count, DType dtype = kI64) { return {std::move(shape), 0, count, dtype}; }

Builder Apply(const std::string& op, const Attrs& attrs = {}) {
  return [=](const CaseGraph& x) { return x.program.Create(op, x.inputs, attrs).results(); };
}

struct Comparison {
  std::vector<CaseInput> inputs;
  Builder build;
  std::vector<DType> dtypes = FloatDTypes();
  // As in OpCase. Without epsilons, the results must be equal.
  double epsilons = 0;
  double magnitude = 1;
  // How many ops the main program may launch. It shows that a composite was not decomposed.
  int64_t most_kernels = 1;
  // What the CPU runs, if not `build`.
  Builder reference = {};
};

class KernelsTest : public testing::Test {
 protected:
  void ExpectAsOnCpu(const Comparison& comparison) {
    const OpCase op_case{"", comparison.inputs, comparison.build, {}, {}, comparison.epsilons, comparison.magnitude};
    for (const DType dtype : comparison.dtypes) {
      const BuiltCase built = BuildCase(op_case, dtype);
      SCOPED_TRACE(built.module.ToText());
      OpCase reference = op_case;
      if (comparison.reference) reference.build = comparison.reference;
      const std::vector<Tensor> expected = RunOutputs(BuildCase(reference, dtype), cpu_);
      const auto check = [&](const std::vector<Tensor>& results) {
        for (size_t i = 0; i < results.size(); ++i) {
          EXPECT_EQ(DescribeMismatch(op_case, results[i], {expected[i].shape(), expected[i].values()}), "") << i;
        }
      };
      check(RunOutputs(built, device_));
      EXPECT_LE(device_.statistics().get<int64_t>("kernels"), comparison.most_kernels);
      check(RunOutputs(BuildCase(Relaid(op_case, AsMisaligned), dtype), device_));
    }
  }

  // Dense, and one element past an aligned address.
  static Value AsMisaligned(Value x) {
    const int64_t count = x.type().elements();
    return Reshape(Slice(Pad(Reshape(x, {count}), 0, 1, 0), 0, 1, count + 1), x.shape());
  }

  Executor cpu_;
  Executor device_{{.device = kDevice}};
};

TEST_F(KernelsTest, ArithmeticRoundsAsOnTheCpu) {
  for (const char* op : {"add", "mul", "div"}) ExpectAsOnCpu({{{{40, 104}}, {{104}}}, Apply(op)});
  // A fused multiply-add would round once.
  ExpectAsOnCpu({{{{4001}}}, Apply("scale", {{"scale", 0.7}, {"bias", -0.3}})});
  ExpectAsOnCpu({{{{4001}, 0, 9}}, Apply("sqrt")});
}

TEST_F(KernelsTest, CastsSaturateAsOnTheCpu) {
  const CaseInput extremes{.shape = {9}, .values = {NAN, INFINITY, -INFINITY, 3e38, -1e19, 65520, 300.9, -0.9, -129}};
  for (const DType to : AllDTypes()) ExpectAsOnCpu({{extremes}, Apply("cast", {{"dtype", to}})});
}

TEST_F(KernelsTest, TransposesCrossTiles) {
  ExpectAsOnCpu({{{{70, 131}, 0, 100}}, Apply("transpose", {{"permutation", Shape{1, 0}}}), kEveryWidth});
  ExpectAsOnCpu({{{{2, 9, 3, 66}, 0, 100}}, Apply("transpose", {{"permutation", Shape{2, 3, 0, 1}}}), kEveryWidth});
  ExpectAsOnCpu({{{{2, 9, 3, 32}, 0, 100}}, Apply("transpose", {{"permutation", Shape{0, 2, 1, 3}}}), kEveryWidth});
  ExpectAsOnCpu({{{{9, 2, 3, 10}, 0, 100}}, Apply("transpose", {{"permutation", Shape{2, 3, 1, 0}}}), kEveryWidth});
}

TEST_F(KernelsTest, ReductionsTakeSeveralPasses) {
  for (const Shape& axes : {Shape{0}, {1}, {0, 1}}) {
    ExpectAsOnCpu({{{{35, 2056}, 0, 1}}, Apply("reduce_sum", {{"axes", axes}}), {kF16, kF32, kU8}, 4});
    ExpectAsOnCpu({{{{1100, 9}, -99, -1}}, Apply("reduce_max", {{"axes", axes}}), {kBF16, kF64, kI32}});
  }
}

TEST_F(KernelsTest, RandomNumbersAreTheCpusInEveryShard) {
  const auto draw = [](const char* op, const Shape& shape, const Shape& offsets) -> Builder {
    return [=](const CaseGraph& x) {
      const Type type{x.dtype, shape};
      const Value drawn = op == std::string("dropout")         ? Dropout(x[0], 0.3)
                          : op == std::string("random_normal") ? RandomNormal(x.program, type)
                                                               : RandomUniform(x.program, type, -1, 3);
      // The last rows lie past 2^34, where the counter's high half is in use.
      drawn.producer().set("global_shape", Shape{int64_t{1} << 30, 64});
      drawn.producer().set("offsets", offsets);
      return Values{drawn};
    };
  };
  for (const Shape& shape : {Shape{30, 40}, {30, 13}, {30, 1}}) {
    for (const Shape& offsets : {Shape{0, 0}, {(1 << 28) - 3, 7}}) {
      ExpectAsOnCpu({.inputs = {}, .build = draw("random_uniform", shape, offsets), .most_kernels = 2});
      ExpectAsOnCpu({.inputs = {{shape}}, .build = draw("dropout", shape, offsets), .most_kernels = 2});
      ExpectAsOnCpu({{}, draw("random_normal", shape, offsets), {kF32}, 8, 2, 2});
    }
  }
}

TEST_F(KernelsTest, RowsOfEveryLength) {
  // One warp, several, and for the softmax more than a block holds.
  for (const int64_t length : {64, 1203, 2048}) {
    const CaseInput x{{9, length}};
    const CaseInput gain{{length}};
    ExpectAsOnCpu({{x, gain, gain}, Apply("layer_norm"), FloatDTypes(), 4, 2});
    ExpectAsOnCpu({{x, gain}, Apply("rms_norm"), FloatDTypes(), 4, 2});
    ExpectAsOnCpu({{x, gain, x}, Apply("layer_norm_grad"), FloatDTypes(), 4, 8});
    ExpectAsOnCpu({{x, gain, x}, Apply("rms_norm_grad"), FloatDTypes(), 4, 8});
  }
  ExpectAsOnCpu({{{{300, 8}}, {{8}}, {{300, 8}}}, Apply("layer_norm_grad"), {kBF16, kF32}, 4, 40});
  for (const int64_t length : {3, 1203, 17001}) {
    const CaseInput x{{3, length}, -4, 4};
    const CaseInput labels = Ids({3}, static_cast<double>(length));
    ExpectAsOnCpu({{x}, Apply("softmax"), {kBF16, kF32, kF64}, 16, 0});
    ExpectAsOnCpu({{x, labels}, Apply("cross_entropy"), FloatDTypes(), 4, 8});
    ExpectAsOnCpu({{x, labels, {{3}, 4, 5}, {{3}}}, Apply("cross_entropy_grad"), {kBF16, kF32, kF64}, 8, 1e-3});
  }
}

TEST_F(KernelsTest, FusedNormsRoundEachStepToTheirOwnType) {
  for (const int64_t length : {64, 1203, 8192}) {
    const CaseInput x{{5, length}};
    const CaseInput gain{{length}};
    const Attrs attrs{{"centered", true}};
    ExpectAsOnCpu({{x, gain, gain, x}, Apply("fused_norm", attrs), {kBF16, kF32}, 4, 2});
    ExpectAsOnCpu({{x, gain, x, x}, Apply("fused_norm_grad", attrs), {kBF16, kF32}, 4, 8});
  }
  // The sum is 256 and 258 in bf16, so the norm gives exactly -1 and 1. Unrounded, the sum's elements are nearly equal.
  const auto pair = [](double first, double second) { return CaseInput{.shape = {2}, .values = {first, second}}; };
  ExpectAsOnCpu({{pair(256, 258), pair(1, 1), pair(0, 0), pair(0.99, -0.99)},
                 Apply("fused_norm", {{"centered", true}}),
                 {kBF16}});
}

TEST_F(KernelsTest, TheLossReadsTheLogitsOfAPaddedProductInPlace) {
  for (const int64_t vocabulary : {3, 1203, 17001}) {
    const auto build = [=](const CaseGraph& x) {
      const Value logits = Slice(x[0], 2, 0, vocabulary);
      Values results = Build("cross_entropy", logits, {x[1]}, {{"dtype", kF32}}).results();
      const Values operands = {logits, x[1], results[1], x[2]};
      results.push_back(x.program.Create("fused_cross_entropy_grad", operands, {{"padding", 5}}).result());
      return results;
    };
    const CaseInput labels = Ids({2, 2}, static_cast<double>(vocabulary));
    ExpectAsOnCpu({{{{2, 2, vocabulary + 5}, -4, 4}, labels, {{2, 2}, -2, 2, kF32}}, build, {kBF16, kF32}, 8, 1e-3, 2});
  }
}

TEST_F(KernelsTest, ANormTooWideForABlockIsDecomposed) {
  ExpectAsOnCpu({{{{2, 8200}}, {{8200}}}, Apply("rms_norm"), {kF64}, 8, 2, 99});
  EXPECT_GT(device_.statistics().get<int64_t>("kernels"), 1);
}

TEST_F(KernelsTest, AttentionOnTensorCoresCrossesTiles) {
  // Against f32, as the CPU's gradient in 16 bits starts from a rounded log-sum-exp.
  const auto expect = [&](const Shape& q, const Shape& v, bool causal, DType dtype) {
    const auto build_in = [=](DType computed) -> Builder {
      return [=](const CaseGraph& given) {
        Values x = given.inputs;
        for (Value& input : x) input = Cast(input, computed);
        const Attrs attrs{{"causal", causal}, {"scale", 0.4}};
        Values results = Build("attention", x[0], {x[1], x[2]}, attrs).results();
        for (const Value gradient :
             Build("attention_grad", x[0], {x[1], x[2], results[1], x[3], x[4]}, attrs).results()) {
          results.push_back(gradient);
        }
        for (Value& result : results) result = Cast(result, dtype);
        return results;
      };
    };
    const std::vector<CaseInput> inputs = {{q, -1, 1},
                                           {{v[0], v[1], v[2], q[3]}, -1, 1},
                                           {v, -1, 1},
                                           {{q[0], q[1], q[2], v[3]}, -1, 1},
                                           {{q[0], q[2], q[1]}}};
    ExpectAsOnCpu({inputs, build_in(dtype), {dtype}, 1, 2, 2, build_in(kF32)});
  };
  expect({1, 131, 2, 64}, {1, 131, 1, 64}, true, kBF16);
  expect({2, 17, 2, 20}, {2, 70, 2, 7}, false, kF16);
  expect({1, 70, 1, 128}, {1, 41, 1, 72}, true, kF16);
  expect({1, 33, 1, 8}, {1, 100, 1, 80}, true, kBF16);
}

// Attention with an f32 log-sum-exp, and the gradients of q, k and v, in the type `computed`. The inputs are q, k, v,
// dout and perhaps a mask.
Builder AttentionAndGradients(Attrs attrs, DType computed) {
  attrs.set("lse_dtype", kF32);
  return [=](const CaseGraph& given) {
    Values operands = {Cast(given[0], computed), Cast(given[1], computed), Cast(given[2], computed)};
    const Values mask(given.inputs.begin() + 4, given.inputs.end());
    const auto with_mask = [&](Values all) {
      for (const Value each : mask) all.push_back(each.dtype() == kF32 ? each : Cast(each, computed));
      return all;
    };
    const Op forward = given.program.Create("attention", with_mask(operands), attrs);
    operands.insert(operands.end(), {forward.result(1), Cast(given[3], computed), forward.result(0)});
    Attrs backward = attrs;
    backward.set("lse_dtype", {});
    backward.set("has_result", true);
    backward.set("masked", !mask.empty());
    Values results = given.program.Create("attention_grad", with_mask(operands), backward).results();
    results.push_back(forward.result(0));
    for (Value& result : results) result = Cast(result, given.dtype);
    return results;
  };
}

TEST_F(KernelsTest, AttentionKeepsItsResultForTheGradientAndTakesMasks) {
  const auto expect = [&](const Attrs& attrs, const std::vector<CaseInput>& mask, DType dtype) {
    std::vector<CaseInput> inputs = {
        {{2, 70, 2, 20}, -1, 1}, {{2, 67, 1, 20}, -1, 1}, {{2, 67, 1, 12}, -1, 1}, {{2, 70, 2, 12}, -1, 1}};
    inputs.insert(inputs.end(), mask.begin(), mask.end());
    ExpectAsOnCpu({inputs, AttentionAndGradients(attrs, dtype), {dtype}, 1, 2, 2, AttentionAndGradients(attrs, kF32)});
  };
  expect({{"causal", true}}, {}, kBF16);
  expect({{"causal", true}}, {{{2, 1, 1, 67}}}, kF16);
  expect({}, {{{1, 2, 70, 67}, -2, 2, kF32}}, kBF16);
  // Query 3 sees no key. Under the lowest number its weights are equal, which its log-sum-exp cannot show.
  const auto hiding = [](double hidden) {
    std::vector<double> values(70 * 67);
    for (size_t i = 0; i < values.size(); ++i) values[i] = i / 67 == 3 || i % 5 == 1 ? hidden : 0;
    return CaseInput{.shape = {1, 1, 70, 67}, .dtype = kF32, .values = values};
  };
  expect({}, {hiding(std::numeric_limits<float>::lowest())}, kBF16);
  expect({{"nan_to_zero", true}, {"mask_hides", true}}, {hiding(-INFINITY)}, kF16);
}

// Each query gives all its weight to the key that is like it, so no score has a gradient.
TEST_F(KernelsTest, ASaturatedAttentionPassesNoRoundingToItsQueriesAndKeys) {
  std::vector<double> diagonal(70 * 70);
  for (size_t i = 0; i < diagonal.size(); i += 71) diagonal[i] = 64;
  const CaseInput q{.shape = {1, 70, 1, 70}, .values = diagonal};
  const CaseInput v{{1, 70, 1, 70}};
  const BuiltCase built = BuildCase({"", {q, q, v, v}, AttentionAndGradients({}, kF16), {}}, kF16);
  const std::vector<Tensor> results = RunOutputs(built, device_);
  EXPECT_THAT(results[0].values(), testing::Each(0));
  EXPECT_THAT(results[1].values(), testing::Each(0));
}

TEST_F(KernelsTest, RowsWithOneIdAreAddedInTheCpusOrder) {
  const Attrs window{{"shape", Shape{20, 6}}, {"global_shape", Shape{31, 6}}, {"offsets", Shape{4, 0}}};
  ExpectAsOnCpu({{{{2500, 6}}, Ids({2500}, 31, kI32)}, Apply("embedding_grad", window), {kF32, kF64}});
}

TEST_F(KernelsTest, OneUpdateTakesMoreTensorsThanALaunchDoes) {
  std::vector<CaseInput> inputs;
  for (int i = 0; i < 51; ++i) {
    const Shape shape = {i == 7 ? 17000 : i % 10};
    inputs.insert(inputs.end(), {{shape}, {shape}, {shape}, {shape, 0.1, 2}});
  }
  inputs.push_back({.shape = {}, .dtype = kI64, .values = {3}});
  ExpectAsOnCpu({inputs, Apply("fused_adamw", {{"lr", 0.1}}), {kF16, kF32}, 4});
}

TEST_F(KernelsTest, ProductsOfViewsKeepTheirLeadingDimensionsAndBatchStrides) {
  for (const bool transpose_a : {false, true}) {
    for (const bool transpose_b : {false, true}) {
      // As attention's heads are, the batch is in the middle of a wider tensor.
      const auto heads = [](Value x, int64_t rows, int64_t columns, bool transposed) {
        if (transposed) std::swap(rows, columns);
        return Slice(Slice(Transpose(x, {1, 0, 2}), 1, 1, 1 + rows), 2, 2, 2 + columns);
      };
      for (const Shape& sizes : {Shape{5, 4, 6}, {1, 4, 6}, {5, 1, 6}, {5, 4, 1}}) {
        const auto build = [=](const CaseGraph& x) {
          return Values{MatMul(heads(x[0], sizes[0], sizes[1], transpose_a),
                               heads(x[1], sizes[1], sizes[2], transpose_b), {1, 1, transpose_a, transpose_b})};
        };
        ExpectAsOnCpu({{{{8, 3, 9}}, {{7, 3, 8}}}, build, FloatDTypes(), 2, 8});
      }
    }
  }
}

TEST_F(KernelsTest, ABatchMayBeLongerThanAGridDimension) {
  ExpectAsOnCpu({{{{66000, 1, 2}}, {{66000, 2, 1}}}, Apply("matmul", {{"batch_dims", 1}}), {kF32}, 2, 4});
}

// The body's inputs are the product, a bias and a tensor like the result.
Builder FusedProduct(Values (*function)(const Values&)) {
  return [function](const CaseGraph& x) {
    const Module body;
    Values inputs;
    for (int i = 1; i < 4; ++i) inputs.push_back(body.main().Input(Str("in", i), {x[i].dtype(), {}}));
    int index = 0;
    for (const Value output : function(inputs)) body.main().Output(Str("out", index++), output);
    return Apply("fused_matmul", {{"body", body.ToAttr()}})(x);
  };
}

std::vector<CaseInput> ProductInputs(int64_t columns) {
  return {{{2, 3, 8}}, {{8, columns}}, {{columns}}, {{2, 3, columns}}};
}

// The stand-in for cuBLASLt has an epilogue for 16 columns, and none for 7 or 24.
TEST_F(KernelsTest, EpiloguesWithAndWithoutCublasLt) {
  for (const int64_t columns : {16, 7}) {
    const std::vector<CaseInput> inputs = ProductInputs(columns);
    const std::vector<DType> dtypes = {kF16, kBF16, kF32};
    ExpectAsOnCpu({inputs, FusedProduct([](const Values& x) { return Values{x[0] + x[1]}; }), dtypes, 2, 16});
    ExpectAsOnCpu({inputs, FusedProduct([](const Values& x) { return Values{x[2] + (x[0] + x[1])}; }), dtypes, 2, 16});
    ExpectAsOnCpu(
        {inputs, FusedProduct([](const Values& x) { return Values{Gelu(x[0] + x[1])}; }), {kF16, kBF16}, 2, 16});
  }
  const auto keeping_argument = [](const Values& x) {
    const Value sum = x[0] + x[1];
    return Values{sum, Gelu(sum)};
  };
  const auto gradient = [](const Values& x) { return Build("gelu_grad", x[2], {x[0]}).results(); };
  for (const int64_t columns : {16, 24}) {
    ExpectAsOnCpu({ProductInputs(columns), FusedProduct(keeping_argument), {kF16, kBF16}, 2, 16});
    ExpectAsOnCpu({ProductInputs(columns), FusedProduct(gradient), {kF16, kBF16}, 2, 16});
  }
}

TEST_F(KernelsTest, ASixteenBitProductIsWrittenAndAddedInF32) {
  std::vector<CaseInput> inputs = ProductInputs(16);
  inputs[3].dtype = kF32;
  const auto unrounded = [](const CaseGraph& x) { return Values{MatMul(Cast(x[0], kF32), Cast(x[1], kF32)) + x[3]}; };
  const auto body = [](const Values& x) { return Values{Cast(x[0], kF32) + x[2]}; };
  ExpectAsOnCpu({inputs, FusedProduct(body), {kF16, kBF16}, 4, 16, 1, unrounded});
}

TEST_F(KernelsTest, AnEpilogueThatCublasLtLacksIsDecomposed) {
  const auto body = [](const Values& x) { return Values{Relu(x[0] + x[2])}; };
  ExpectAsOnCpu({ProductInputs(16), FusedProduct(body), {kBF16, kF32}, 2, 16, 3});
}

TEST_F(KernelsTest, ProductsRoundToTf32OnlyOnRequest) {
  // TF32 has no room for the last bit.
  const double element = 1 + 0x1p-13;
  const Module module;
  const Value ones = module.main().Constant(Tensor::FromValues({kF32, {256, 256}}, std::vector(1 << 16, 1.0)));
  const Value product = MatMul(ones * element, ones);
  EXPECT_EQ(device_.Run(module.main(), {}, {product})[0].at(0), 256 * element);
  EXPECT_EQ(Executor({.device = kDevice, .tf32 = true}).Run(module.main(), {}, {product})[0].at(0), 256);
}

TEST_F(KernelsTest, BadInputGivesTheCpusError) {
  std::vector<double> ids(900, 1);
  ids[700] = -1;
  ids[899] = 77;
  ids[300] = 5;
  const CaseInput bad{.shape = {900}, .dtype = kI64, .values = ids};
  const CaseInput rows{{900, 5}};
  const CaseInput zero{.shape = {}, .dtype = kI64, .values = {0}};
  const std::pair<std::vector<CaseInput>, Builder> cases[] = {
      {{{{5, 3}}, bad}, Apply("embedding")},
      {{{{5, 0}}, bad}, Apply("embedding")},
      {{rows, bad}, Apply("embedding_grad", {{"shape", Shape{5, 5}}})},
      {{rows, bad}, Apply("pick")},
      {{rows, bad}, Apply("cross_entropy")},
      {{rows, bad, {{900}}, {{900}}}, Apply("cross_entropy_grad")},
      {{{{5}}, bad}, Apply("gather", {{"axis", 0}})},
      {{{{5}}, bad, {{900}}}, Apply("scatter", {{"axis", 0}})},
      {{rows, rows, rows, zero}, Apply("momentum")},
  };
  for (const auto& [inputs, build] : cases) {
    const BuiltCase built = BuildCase({"", inputs, build, {}}, kF32);
    try {
      RunOutputs(built, cpu_);
      ADD_FAILURE() << "the CPU accepts " << built.module.ToText();
    } catch (const Error& error) {
      EXPECT_THAT([&] { RunOutputs(built, device_); }, FailsWith(error.code(), error.what()));
    }
  }
  ExpectAsOnCpu({{{{5, 3}}, Ids({9}, 5)}, Apply("embedding")});
}

TEST_F(KernelsTest, SortsAndScattersMergeLongLines) {
  for (const bool descending : {false, true}) {
    ExpectAsOnCpu(
        {{{{2, 2100, 2}, -40, 40}}, Apply("arg_sort", {{"axis", 1}, {"descending", descending}}), kEveryWidth});
  }
  const Attrs sum{{"axis", 1}, {"reduction", "sum"}};
  ExpectAsOnCpu({{{{2, 9, 3}}, Ids({2, 300, 3}, 9), {{2, 300, 3}}}, Apply("scatter", sum), kEveryWidth});
}

class ZooModel {
 public:
  ZooModel(const std::string& name, const std::string& options)
      : entry_(GetEntry<TdmModel>(TDM_INTERFACE_MODEL, name)) {
    TdmAttr parsed{};
    ThrowIfError(Api().options_parse(name.c_str(), entry_.options, entry_.option_count, options.c_str(), &parsed));
    options_ = Attr::Adopt(parsed);
    module_.set("seed", 7);
    ThrowIfError(entry_.build(entry_.data, options_.c(), module_.c()));
  }

  void CompileFor(const std::string& device, const std::vector<std::string>& passes) {
    CompileOptions options{.passes = passes, .device = device};
    for (const auto& [name, feed] : Batch(0)) options.feed_shapes.set(name, feed.AsTensor().shape());
    module_ = Compile(module_, options).module;
  }

  void Start(const Executor& executor) const { executor.Run(module_.startup()); }

  Attrs Batch(int64_t step) const {
    TdmAttr feeds{};
    ThrowIfError(entry_.batch(entry_.data, options_.c(), 7, step, &feeds));
    return Attr::Adopt(feeds).AsDict();
  }

  double Loss(const Executor& executor, const Attrs& batch) const {
    return executor.Run(module_.main(), batch).get<Tensor>("loss").at(0);
  }

 private:
  const TdmModel& entry_;
  Attr options_;
  Module module_;
};

constexpr char kSmallLanguageModel[] = "width=16,heads=2,sequence=8,vocabulary=19,batch=2,dropout=0.1";

void ExpectLossesOfCpu(const char* name, const char* options, const std::vector<std::string>& passes,
                       double tolerance) {
  const ZooModel reference(name, options);
  ZooModel model(name, options);
  if (!passes.empty()) model.CompileFor(kDevice, passes);
  const Executor cpu;
  const Executor device({.device = kDevice});
  reference.Start(cpu);
  model.Start(device);
  for (int step = 0; step < 5; ++step) {
    EXPECT_NEAR(model.Loss(device, model.Batch(step)), reference.Loss(cpu, model.Batch(step)), tolerance)
        << name << " with " << Str(passes) << ", step " << step;
  }
}

TEST_F(KernelsTest, ModelsTrainAsOnTheCpu) {
  ExpectLossesOfCpu("mlp", "optimizer=momentum", {}, 1e-5);
  ExpectLossesOfCpu("gpt", kSmallLanguageModel, {}, 1e-5);
  ExpectLossesOfCpu("llama", kSmallLanguageModel, {}, 1e-5);
  ExpectLossesOfCpu("resnet", "width=2,side=6,batch=3,optimizer=sgd", {}, 1e-5);
}

TEST_F(KernelsTest, FusedModelsTrainInSixteenBits) {
  for (const char* amp : {"amp:attention=true", "amp:attention=true,dtype=float16,init_scale=128"}) {
    const std::vector<std::string> passes = {amp,
                                             "pad_matmul:min_size=1",
                                             "fuse_around_layers",
                                             "fuse_matmul_epilogue",
                                             "fuse_elementwise",
                                             "fuse_optimizer"};
    ExpectLossesOfCpu("gpt", kSmallLanguageModel, passes, 2e-3);
    ExpectLossesOfCpu("llama", kSmallLanguageModel, passes, 2e-3);
  }
}

TEST_F(KernelsTest, AStepThatFailsOnTheDeviceUpdatesNoWeight) {
  const ZooModel model("gpt", "width=16,heads=2,sequence=8,vocabulary=19,batch=2");
  const Attrs bad = model.Batch(0);
  const auto labels = bad.get<Tensor>("labels");
  VisitDType(labels.dtype(), [&](auto zero) { labels.data<decltype(zero)>()[3] = static_cast<decltype(zero)>(19); });
  const Executor undisturbed({.device = kDevice});
  model.Start(undisturbed);
  model.Start(device_);
  EXPECT_THAT([&] { model.Loss(device_, bad); }, FailsWith(Code::kInvalidArgument, "label 19 at position 3"));
  for (int step = 0; step < 2; ++step) {
    EXPECT_EQ(model.Loss(device_, model.Batch(step)), model.Loss(undisturbed, model.Batch(step)));
  }
}

}  // namespace
}  // namespace tandem
