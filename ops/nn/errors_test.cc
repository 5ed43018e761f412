#include <gtest/gtest.h>

#include "tandem/executor.h"
#include "tandem/ops/nn.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

constexpr Code kBad = Code::kInvalidArgument;

class Errors : public ::testing::Test {
 protected:
  Value Input(Shape shape, DType dtype = DType::kF32) {
    return module_.main().Input(Str("x", inputs_++), {dtype, std::move(shape)});
  }

  // Runs a program whose inputs are zeros of this type, and these ids.
  auto RunWith(const Type& type, const std::vector<double>& ids, DType id_type = DType::kI64) {
    const Attrs feeds{{"x0", Tensor::Zeros(type)}, {"x1", Tensor::FromValues({id_type, {std::ssize(ids)}}, ids)}};
    return [this, feeds] { executor_.Run(module_.main(), feeds); };
  }

  Module module_;
  Executor executor_;
  int inputs_ = 0;
};

TEST_F(Errors, ABadIdNamesTheOpItsPlaceTheIdAndTheRange) {
  const Value table = Input({10, 4});
  module_.main().Output("y", Embedding(table, Input({2}, DType::kI64)));
  RunWith(table.type(), {0, 9})();
  EXPECT_THAT(RunWith(table.type(), {3, 11}), FailsWith(kBad, "embedding", "errors_test.cc:", "id 11", "[0, 10)"));
  EXPECT_THAT(RunWith(table.type(), {10, 3}), FailsWith(kBad, "id 10 at position 0"));
  EXPECT_THAT(RunWith(table.type(), {3, -1}), FailsWith(kBad, "id -1 at position 1"));
  EXPECT_THAT(RunWith(table.type(), {0x1p32, 0}), FailsWith(kBad, "id 4294967296"));
  RunWith(table.type(), {0, 9})();
}

TEST_F(Errors, ARankWithPartOfTheVocabularyChecksIdsAgainstTheWhole) {
  const Value table = Input({0, 4});
  const Attrs window{{"start", 10}, {"vocabulary", 10}};
  module_.main().Output("y", Build("embedding", table, {Input({1}, DType::kI32)}, window).result());
  RunWith(table.type(), {9}, DType::kI32)();
  EXPECT_THAT(RunWith(table.type(), {10}, DType::kI32), FailsWith(kBad, "id 10", "[0, 10)"));
}

TEST_F(Errors, ABadLabelIsRefused) {
  const Value logits = Input({2, 5});
  module_.main().Output("y", CrossEntropy(logits, Input({2}, DType::kI64)));
  EXPECT_THAT(RunWith(logits.type(), {0, 5}), FailsWith(kBad, "cross_entropy", "label 5", "[0, 5)"));
  EXPECT_THAT(RunWith(logits.type(), {-100, 0}), FailsWith(kBad, "label -100"));
}

TEST_F(Errors, ABadLabelIsRefusedByTheDecompositionToo) {
  const Value logits = Input({2, 5}, DType::kBF16);
  module_.main().Output("y", CrossEntropy(logits, Input({2}, DType::kI64)));
  EXPECT_THAT(RunWith(logits.type(), {0, 5}), FailsWith(kBad, "id 5", "[0, 5)"));
}

TEST_F(Errors, OperandsThatDoNotFitAreRefusedWhenBuilt) {
  const Value matrix = Input({2, 5});
  const Value ids = Input({2}, DType::kI64);
  const Value heads = Input({1, 3, 4, 2});
  EXPECT_THAT([&] { Embedding(matrix, matrix); }, FailsWith(kBad, "i32 or i64"));
  EXPECT_THAT([&] { Embedding(Input({}), ids); }, FailsWith(kBad, "a dimension for its rows"));
  EXPECT_THAT([&] { Build("embedding", matrix, {ids}, {{"start", 1}}); }, FailsWith(kBad, "'vocabulary' of 2"));
  EXPECT_THAT([&] { CrossEntropy(matrix, Input({5}, DType::kI64)); }, FailsWith(kBad, "one label for each row"));
  EXPECT_THAT([&] { Softmax(matrix, 2); }, FailsWith(kBad, "axis 2"));
  EXPECT_THAT([&] { LogSumExp(Input({})); }, FailsWith(kBad, "at least one dimension"));
  EXPECT_THAT([&] { LayerNorm(matrix, Input({5}), Input({2})); }, FailsWith(kBad, "the bias must be f32[5]"));
  EXPECT_THAT([&] { RmsNorm(matrix, Input({5}, DType::kF64)); }, FailsWith(kBad, "the gain must be f32[5]"));
  EXPECT_THAT([&] { RmsNorm(matrix, Input({5}), -1); }, FailsWith(kBad, "'epsilon'"));
  EXPECT_THAT([&] { Attention(matrix, matrix, matrix); }, FailsWith(kBad, "[batch, sequence, heads, head_dim]"));
  EXPECT_THAT([&] { Attention(heads, heads, Input({1, 2, 4, 2})); }, FailsWith(kBad, "v must be f32[1,3,4,2]"));
  const Value three = Input({1, 3, 3, 2});
  EXPECT_THAT([&] { Attention(heads, three, three); }, FailsWith(kBad, "multiple of the 3 heads"));
  EXPECT_THAT([&] { Rotary(Input({1, 3, 4, 3})); }, FailsWith(kBad, "even head_dim"));
}

}  // namespace
}  // namespace tandem
