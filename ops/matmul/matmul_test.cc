#include "tandem/ops/matmul.h"

#include <gtest/gtest.h>

#include "testing/support/matchers.h"

namespace tandem {
namespace {

Type ProductType(const Type& a, const Type& b, MatMulDims dims = {}) {
  const Module module;
  return MatMul(module.main().Input("a", a), module.main().Input("b", b), dims).type();
}

Type F32(Shape shape) { return {DType::kF32, std::move(shape)}; }

TEST(MatMul, EitherOperandSettlesABatchDimension) {
  EXPECT_EQ(ProductType(F32({kUnknownDim, kUnknownDim, 3}), F32({2, kUnknownDim, 5}), {.batch_dims = 1}),
            F32({2, kUnknownDim, 5}));
}

TEST(MatMul, RefusesOperandsThatDoNotFit) {
  const auto product = [](Type a, Type b, MatMulDims dims = {}) { return [=] { ProductType(a, b, dims); }; };
  constexpr Code kBad = Code::kInvalidArgument;
  EXPECT_THAT(product(F32({2, 3}), F32({4, 5})), FailsWith(kBad, "contracted", "[3]", "[4]"));
  EXPECT_THAT(product(F32({2, 3}), F32({4, 3}), {.batch_dims = 1}), FailsWith(kBad, "batch", "[2]", "[4]"));
  EXPECT_THAT(product(F32({2, 3}), F32({3}), {.contract_dims = 2}), FailsWith(kBad, "'contract_dims'"));
  EXPECT_THAT(product(F32({2, 3}), F32({3}), {.batch_dims = -1}), FailsWith(kBad, "'batch_dims'"));
  EXPECT_THAT(product(F32({3}), {DType::kF64, {3}}), FailsWith(kBad, "different element types"));
  EXPECT_THAT(product({DType::kI32, {3}}, {DType::kI32, {3}}), FailsWith(kBad, "floating-point"));
}

}  // namespace
}  // namespace tandem
