#include <gtest/gtest.h>

#include "testing/support/ir_test.h"

namespace tandem {
namespace {

constexpr const char* kPass = "overlap_communication";

std::string Main(const std::string& body) {
  return Str("variable \"w\" : f32[4]\nmain {\n%x = input \"x\" : f32[4]\n", body, "\n}");
}

// The ops but the input, each as its result or else its name.
std::string Order(const std::string& body) {
  const Module module = AfterPass(kPass, Main(body), 2);
  std::string text;
  for (const Op op : module.main().ops()) {
    if (op.is("input")) continue;
    text += Str(text.empty() ? "" : " ", op.result_count() > 0 ? op.result().name() : op.name());
  }
  return text;
}

TEST(OverlapCommunication, StartsEarlyAndWaitsLateOnAStreamThatIsFree) {
  EXPECT_TRUE(Rewrites(kPass, Main(R"(
    %g = exp(%x)
    %h = sin(%x) {stream = 1}
    %r = all_reduce(%g)
    %u = neg(%r)
    %k = cos(%h))"),
                       Main(R"(
    %g = exp(%x)
    %r = all_reduce(%g) {stream = 2}
    %h = sin(%x) {stream = 1}
    %k = cos(%h)
    %u = neg(%r))"),
                       2));
}

TEST(OverlapCommunication, NeverReordersCommunication) {
  EXPECT_EQ(Order(R"(
    %g = exp(%x)
    %h = sin(%x)
    send(%g) {peer = 1}
    %m = recv() {peer = 1, out_shape = [4]}
    %r = all_reduce(%x))"),
            "g send h m r");
}

TEST(OverlapCommunication, GathersEachWeightOneTurnAhead) {
  std::string body = "%h0 = concat(%x, %x) {axis = 0}\n";
  for (int i = 1; i <= 3; ++i) {
    body +=
        Str("%p", i, " = read \"w\"\n%w", i, " = all_gather(%p", i, ")\n%h", i, " = mul(%h", i - 1, ", %w", i, ")\n");
  }
  EXPECT_EQ(Order(body), "p1 w1 h0 p2 w2 h1 p3 w3 h2 h3");
}

TEST(OverlapCommunication, LeavesAProgramWithNothingToOverlap) {
  EXPECT_TRUE(LeavesAlone(kPass, Main("%g = exp(%x)\n%h = sin(%x)"), 2));
  EXPECT_TRUE(LeavesAlone(kPass, Main("%g = exp(%x)\n%r = all_reduce(%g)\n%s = all_reduce(%r)\n%u = neg(%s)"), 2));
}

}  // namespace
}  // namespace tandem
