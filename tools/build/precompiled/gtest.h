// What the code that uses GoogleTest finds precompiled. A source must still include what it uses.
#ifndef TOOLS_BUILD_PRECOMPILED_GTEST_H_
#define TOOLS_BUILD_PRECOMPILED_GTEST_H_

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tools/build/precompiled/sdk.h"

namespace tandem::precompiled {

// Never called. It makes the header hold the template instances that most tests need.
inline void InstantiateCommonAssertions(const std::string& text, const std::vector<std::string>& texts, int64_t number,
                                        const std::vector<int64_t>& numbers, const std::vector<double>& reals) {
  EXPECT_EQ(text, text);
  EXPECT_EQ(number, number);
  EXPECT_EQ(number, 0);
  EXPECT_EQ(numbers, numbers);
  EXPECT_EQ(reals, reals);
  EXPECT_THAT(text, ::testing::HasSubstr(text));
  EXPECT_THAT(text, ::testing::Not(::testing::HasSubstr(text)));
  EXPECT_THAT(texts, ::testing::IsEmpty());
  EXPECT_THAT(texts, ::testing::ElementsAreArray(texts));
  EXPECT_THAT(numbers, ::testing::ElementsAreArray(numbers));
  EXPECT_THAT(reals, ::testing::ElementsAreArray(reals));
}

}  // namespace tandem::precompiled

#endif  // TOOLS_BUILD_PRECOMPILED_GTEST_H_
