// Tests of a pass on text IR. The texts leave out the first line, `tandem 1`.
//
//   EXPECT_TRUE(Rewrites("cse", R"(main { ... })", R"(main { ... })"));
//   EXPECT_TRUE(LeavesAlone("cse", R"(main { ... })"));
#ifndef TESTING_SUPPORT_IR_TEST_H_
#define TESTING_SUPPORT_IR_TEST_H_

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "tandem/ir.h"

namespace tandem {

// The module at the end of the pass's stage, compiled for rank 0 of `world_size`. `pass` may have options.
Module AfterPass(const std::string& pass, const std::string& text, int world_size = 1);

// Whether the programs then have the ops of `expected`, in its order, with the same operands, result types and
// attributes. The names of values and the `loc`, `scope` and `reason` of ops do not count.
::testing::AssertionResult Rewrites(const std::string& pass, const std::string& text, const std::string& expected,
                                    int world_size = 1);

// Whether the pass changes nothing.
::testing::AssertionResult LeavesAlone(const std::string& pass, const std::string& text, int world_size = 1);

// Whether the pass changes the module, and one step on one rank gives the same outputs with it and without: bit for
// bit, apart from which NaN a NaN is.
::testing::AssertionResult KeepsResults(const std::string& pass, const std::string& text, const Attrs& feeds = {});

std::vector<std::string> OpNames(Program program);

}  // namespace tandem

#endif  // TESTING_SUPPORT_IR_TEST_H_
