// Which device a test or benchmark of kernels runs on.
#ifndef TESTING_CONFORMANCE_OPS_TEST_DEVICE_H_
#define TESTING_CONFORMANCE_OPS_TEST_DEVICE_H_

#include <cstdlib>
#include <string>

namespace tandem {

inline std::string TestDevice(const char* by_default) {
  const char* chosen = std::getenv("TANDEM_TEST_DEVICE");
  return chosen != nullptr ? chosen : by_default;
}

}  // namespace tandem

#endif  // TESTING_CONFORMANCE_OPS_TEST_DEVICE_H_
