#include <cmath>

#include "tandem/guards.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

class Ir : public ::testing::Test {
 protected:
  Value Copy(Value value) const { return main.Create("test.copy", {value}).result(); }

  Module module;
  Program main = module.main();
  Value x = main.Input("x", {DType::kF32, {2}});
};

TEST_F(Ir, ReplacingHandsOnTheNameThePlaceAndTheUses) {
  Value old;
  {
    const ScopeGuard outer(main, "block");
    const ScopeGuard inner(main, "mlp");
    old = Copy(x).Named("y");
  }
  old.set("note", 1);
  main.Output("out", old);
  const std::string location = old.producer().get<std::string>("loc");
  const InsertBefore cursor(old.producer());
  const Value fresh = main.Create("test.pair", {x}).result(1);
  old.producer().ReplaceWith({fresh});

  EXPECT_EQ(main.Find("y"), fresh);
  EXPECT_EQ(fresh.get<int>("note"), 1);
  EXPECT_EQ(fresh.producer().get<std::string>("scope"), "block/mlp");
  EXPECT_EQ(fresh.producer().get<std::string>("loc"), location);
  EXPECT_THAT(location, ::testing::HasSubstr("ir_test.cc:"));
  EXPECT_TRUE(fresh.users().at(0).is("output"));
  module.Verify();
}

TEST_F(Ir, AnOlderReplacementKeepsItsOwnName) {
  const Value first = Copy(x);
  const std::string name = first.name();
  Copy(x).Named("y").ReplaceWith(first);
  EXPECT_EQ(first.name(), name);
}

TEST_F(Ir, AValueCanBeReplacedByOneThatUsesIt) {
  main.Output("out", x);
  const InsertAfter cursor(x.producer());
  const Value wrapped = Copy(x);
  x.ReplaceWith(wrapped);
  EXPECT_EQ(wrapped.producer().operand(0), x);
  EXPECT_EQ(wrapped.use_count(), 1);
  module.Verify();
}

TEST_F(Ir, MisuseIsAnErrorAndChangesNothing) {
  const Value y = Copy(x);
  const Value gone = Copy(x);
  gone.producer().Erase();
  const std::string before = module.ToText();
  EXPECT_THAT([&] { x.producer().Erase(); }, FailsWith(Code::kFailedPrecondition, "still uses"));
  EXPECT_THAT([&] { Copy(gone); }, FailsWith(Code::kInvalidArgument, "erased"));
  EXPECT_THAT([&] { Copy(Value()); }, FailsWith(Code::kInvalidArgument, "null"));
  EXPECT_THAT([&] { y.Named("x"); }, FailsWith(Code::kAlreadyExists, "%x"));
  EXPECT_THAT([&] { module.startup().Output("y", y); }, FailsWith(Code::kInvalidArgument, "another program"));
  EXPECT_THAT([&] { main.Read("w"); }, FailsWith(Code::kNotFound, "'w'"));
  EXPECT_THAT([&] { main.Create("test.copy", Values(2, x)); }, FailsWith(Code::kInvalidArgument, "ir_test.cc:"));
  EXPECT_EQ(module.ToText(), before);
  EXPECT_EQ(x.use_count(), 1);
}

TEST_F(Ir, AVariableIsAssignedAtMostOnce) {
  module.AddVariable("w", x.type());
  main.Assign("w", x);
  module.Verify();
  main.Assign("w", x);
  EXPECT_THAT([&] { module.Verify(); }, FailsWith(Code::kInvalidArgument, "another assign"));
}

TEST(Half, EveryValueSurvivesWideningAndTiesRoundToEven) {
  for (uint32_t bits = 0; bits <= 0xffff; ++bits) {
    const auto half = internal::BitCast<Float16>(static_cast<uint16_t>(bits));
    const auto brain = internal::BitCast<BFloat16>(static_cast<uint16_t>(bits));
    ASSERT_TRUE(std::isnan(half) ? std::isnan(Float16(float{half})) : Float16(float{half}).bits == bits) << bits;
    ASSERT_TRUE(std::isnan(brain) ? std::isnan(BFloat16(float{brain})) : BFloat16(float{brain}).bits == bits) << bits;
  }
  EXPECT_EQ(Float16(2049), 2048);
  EXPECT_EQ(Float16(2051), 2052);
  EXPECT_EQ(Float16(65519), 65504);
  EXPECT_EQ(Float16(65520), INFINITY);
  EXPECT_EQ(Float16(0x1p-25F), 0);
  EXPECT_EQ(BFloat16(257), 256);
  EXPECT_EQ(BFloat16(259), 260);
}

TEST(DType, OneOfALaterReleaseIsNotTakenForAnother) {
  const auto newer = static_cast<DType>(internal::kDTypeCount);
  EXPECT_FALSE(IsFloat(newer) || IsInteger(newer));
  EXPECT_THAT([&] { SizeOf(newer); }, FailsWith(Code::kUnimplemented, "rebuild"));
  EXPECT_THAT([&] { VisitDType(newer, [](auto) {}); }, FailsWith(Code::kUnimplemented, "rebuild"));
}

TEST(Tensor, BlocksAreCutAndPutBack) {
  const Tensor whole = Tensor::Of<int32_t>({2, 3}, {1, 2, 3, 4, 5, 6});
  EXPECT_EQ(whole.Block({0, 1}, {2, 2}), Tensor::Of<int32_t>({2, 2}, {2, 3, 5, 6}));
  Tensor zeros = Tensor::Zeros(whole.type());
  zeros.SetBlock({1, 1}, whole.Block({0, 0}, {1, 2}));
  EXPECT_EQ(zeros, Tensor::Of<int32_t>({2, 3}, {0, 0, 0, 0, 1, 2}));
  EXPECT_THAT([&] { whole.Block(Shape(2, 1), Shape(2, 2)); }, FailsWith(Code::kInvalidArgument, "inside"));
}

}  // namespace
}  // namespace tandem
