#include <gtest/gtest.h>

#include "plugins/passes/fusion/test_support.h"

namespace tandem {
namespace {

constexpr char kPass[] = "fuse_optimizer";

std::string Main(const std::string& ops, const std::string& dtype = "f32") {
  return Str("main {\n%a = input \"a\" : ", dtype, "[3,5]\n%da = input \"da\" : ", dtype,
             "[3,5]\n%b = input \"b\" : ", dtype, "[11]\n%db = input \"db\" : ", dtype, "[11]\n", ops,
             "\noutput \"a1\" %a1\noutput \"b1\" %b1\n}");
}

TEST(FuseOptimizerTest, DelaysWhatUsesAnEarlierUpdate) {
  EXPECT_TRUE(Rewrites(kPass, Main(R"(
      %a1 = sgd(%a, %da) {lr = 0.1}
      %n = neg(%a1)
      %g = exp(%db)
      %b1 = sgd(%b, %g) {lr = 0.1}
      output "n" %n)"),
                       Main(R"(
      %g = exp(%db)
      %a1, %b1 = fused_sgd(%a, %da, %b, %g) {lr = 0.1}
      %n = neg(%a1)
      output "n" %n)")));
}

TEST(FuseOptimizerTest, KeepsTheBitsOfEachOptimizer) {
  for (const char* dtype : {"f16", "bf16", "f32", "f64"}) {
    EXPECT_TRUE(FusesInto(kPass,
                          Main(R"(
        %step = constant() {value = dense<i64[]>[3]}
        %av = abs(%a)
        %bv = abs(%b)
        %a1, %am1, %av1 = adamw(%a, %da, %a, %av, %step) {lr = 0.1}
        %a2, %au = momentum(%a, %da, %av, %step) {lr = 0.1}
        %a3 = sgd(%a, %da) {weight_decay = 0.5}
        %b1, %bm1, %bv1 = adamw(%b, %db, %b, %bv, %step) {lr = 0.1}
        %b2, %bu = momentum(%b, %db, %bv, %step) {lr = 0.1}
        %b3 = sgd(%b, %db) {weight_decay = 0.5}
        output "am1" %am1
        output "bv1" %bv1
        output "a2" %a2
        output "bu" %bu
        output "b3" %b3)",
                               dtype),
                          "constant abs abs fused_adamw fused_momentum fused_sgd"))
        << dtype;
  }
}

TEST(FuseOptimizerTest, KeepsTheOrderOfCommunication) {
  EXPECT_EQ(OpsAfter(kPass, Main(R"(
      %a1 = sgd(%a, %da)
      %ra = all_reduce(%a1)
      %b1 = sgd(%b, %db)
      %rb = broadcast(%b1) {root = 0})"),
                     2),
            "fused_sgd all_reduce broadcast");
  EXPECT_TRUE(LeavesAlone(kPass, Main(R"(
      %a1 = sgd(%a, %da)
      %ra = all_reduce(%a1)
      %g = all_reduce(%db)
      %b1 = sgd(%b, %g))"),
                          2));
}

TEST(FuseOptimizerTest, LeavesUpdatesThatDoNotBelongTogether) {
  for (const char* second : {"%b1 = sgd(%b, %db) {lr = 0.5}", "%b1 = sgd(%b, %db) {stream = 1}", "%b1 = sgd(%a1, %da)",
                             "%g = neg(%a1)\n%b1 = sgd(%a, %g)", "%h = cast(%b) {dtype = \"f64\"}\n%b1 = sgd(%h, %h)",
                             "%g = all_reduce(%db) {stream = 1}\n%b1 = sgd(%b, %g)"}) {
    EXPECT_TRUE(LeavesAlone(kPass, Main(Str("%a1 = sgd(%a, %da)\n", second)), 2)) << second;
  }
  EXPECT_TRUE(LeavesAlone(kPass, Main(R"(
      %one = constant() {value = dense<i64[]>[1]}
      %two = constant() {value = dense<i64[]>[2]}
      %a1, %au = momentum(%a, %da, %a, %one)
      %b1, %bu = momentum(%b, %db, %b, %two))")));
}

}  // namespace
}  // namespace tandem
