// What the tests of auto-parallel share.
#ifndef TESTING_CONFORMANCE_SHARDING_TEST_HELPERS_H_
#define TESTING_CONFORMANCE_SHARDING_TEST_HELPERS_H_

#include <gmock/gmock.h>

#include <cmath>
#include <string>
#include <vector>

#include "tandem/distributed.h"
#include "testing/conformance/sharding/shardings.h"
#include "testing/conformance/sharding/thread_ranks.h"

namespace tandem {

// `text` lacks the line with the version.
inline Module ParseBody(const std::string& text) { return Module::Parse("tandem 2\n" + text); }

inline std::vector<Op> Collectives(Program program) {
  std::vector<Op> ops = program.ops();
  std::erase_if(ops, [](Op op) { return !op.communicates(); });
  return ops;
}

inline std::vector<std::string> Names(const std::vector<Op>& ops) {
  std::vector<std::string> names;
  names.reserve(ops.size());
  for (const Op op : ops) names.emplace_back(op.name());
  return names;
}

inline std::vector<Op> OpsCalled(Program program, const std::string& name) {
  std::vector<Op> ops = program.ops();
  std::erase_if(ops, [&](Op op) { return !op.is(name); });
  return ops;
}

inline std::string ShardingOf(Value value) { return ToString(value.get<Sharding>("shard")); }

// Distinct small integers of both signs, so that sums are exact.
inline Tensor Counting(const Type& type, int start = 0) {
  std::vector<double> values(type.elements());
  for (int i = 0; i < std::ssize(values); ++i) values[i] = (start + i) * (i % 3 == 1 ? -1 : 1);
  return Tensor::FromValues(type, values);
}

inline Tensor Doubles(const Shape& shape, const std::vector<double>& values) { return Tensor::Of(shape, values); }

// The same names and types, and elements within `tolerance` * (1 + |expected|).
inline void ExpectClose(const Attrs& actual, const Attrs& expected, double tolerance) {
  EXPECT_EQ(actual.size(), expected.size());
  for (const auto& [name, attr] : expected) {
    ASSERT_TRUE(actual.has(name.c_str())) << name;
    const Tensor got = actual.attr(name).AsTensor();
    const Tensor wanted = attr.AsTensor();
    ASSERT_EQ(ToString(got.type()), ToString(wanted.type())) << name;
    for (int64_t i = 0; i < got.elements(); ++i) {
      ASSERT_NEAR(got.at(i), wanted.at(i), tolerance * (1 + std::abs(wanted.at(i)))) << name << " at index " << i;
    }
  }
}

}  // namespace tandem

#endif  // TESTING_CONFORMANCE_SHARDING_TEST_HELPERS_H_
