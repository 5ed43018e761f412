// GoogleTest matchers for the SDK.
#ifndef TESTING_SUPPORT_MATCHERS_H_
#define TESTING_SUPPORT_MATCHERS_H_

#include <gmock/gmock.h>

#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "tandem/error.h"

namespace tandem {
namespace internal {

struct FailureMatcher {
  using is_gtest_matcher = void;

  bool MatchAndExplain(const std::function<void()>& call, std::ostream* explanation) const {
    try {
      call();
    } catch (const Error& error) {
      const std::string message = error.what();
      if (explanation != nullptr)
        *explanation << Str("fails with code ", static_cast<int>(error.code()), ": ", message);
      bool matches = error.code() == code;
      for (const std::string& part : parts) matches = matches && message.find(part) != std::string::npos;
      return matches;
    }
    if (explanation != nullptr) *explanation << "succeeds";
    return false;
  }
  void DescribeTo(std::ostream* out) const { *out << Str("fails with code ", static_cast<int>(code), " and ", parts); }
  void DescribeNegationTo(std::ostream* out) const { DescribeTo(&(*out << "never ")); }

  Code code;
  std::vector<std::string> parts;
};

}  // namespace internal

// Matches a callable that throws an Error with this code, and with each of `parts` in its message.
template <class... Parts>
internal::FailureMatcher FailsWith(Code code, const Parts&... parts) {
  return {code, {parts...}};
}

}  // namespace tandem

#endif  // TESTING_SUPPORT_MATCHERS_H_
