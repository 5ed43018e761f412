// Errors and logging. The SDK throws tandem::Error, and turns it into a TdmError wherever a call leaves for C.
#ifndef TANDEM_ERROR_H_
#define TANDEM_ERROR_H_

#include <cstdint>
#include <cstdio>
#include <exception>
#include <new>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "tandem/c/api.h"

namespace tandem {

enum class Code : int32_t {
  kCancelled = TDM_CANCELLED,
  kInvalidArgument = TDM_INVALID_ARGUMENT,
  kDeadlineExceeded = TDM_DEADLINE_EXCEEDED,
  kNotFound = TDM_NOT_FOUND,
  kAlreadyExists = TDM_ALREADY_EXISTS,
  kResourceExhausted = TDM_RESOURCE_EXHAUSTED,
  kFailedPrecondition = TDM_FAILED_PRECONDITION,
  kAborted = TDM_ABORTED,
  kUnimplemented = TDM_UNIMPLEMENTED,
  kInternal = TDM_INTERNAL,
  kUnavailable = TDM_UNAVAILABLE,
};

class Error : public std::exception {
 public:
  Error(Code code, std::string message) : code_(code), message_(std::move(message)) {}
  Code code() const { return code_; }
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  Code code_;
  std::string message_;
};

namespace internal {

// Each shared object has its own copy, set by TANDEM_PLUGIN or by Initialize.
inline const TdmApi* api_table = nullptr;

template <class T>
struct IsVector : std::false_type {};
template <class T>
struct IsVector<std::vector<T>> : std::true_type {};

template <class T>
void Append(std::string& text, const T& part) {
  if constexpr (std::is_convertible_v<const T&, std::string_view>) {
    text += std::string_view(part);
  } else if constexpr (std::is_same_v<T, char>) {
    text += part;
  } else if constexpr (std::is_integral_v<T>) {
    text += std::to_string(part);
  } else if constexpr (std::is_floating_point_v<T>) {
    char digits[32];
    std::snprintf(digits, sizeof digits, "%.9g", static_cast<double>(part));
    text += digits;
  } else if constexpr (IsVector<T>::value) {
    text += '[';
    for (size_t i = 0; i < part.size(); ++i) {
      if (i > 0) text += ',';
      Append(text, part[i]);
    }
    text += ']';
  } else {
    text += ToString(part);
  }
}

}  // namespace internal

// Joins strings, numbers, vectors and anything that has a ToString.
template <class... Parts>
std::string Str(const Parts&... parts) {
  std::string text;
  (internal::Append(text, parts), ...);
  return text;
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void Fail(Code code, const Parts&... message) {
  throw Error(code, Str(message...));
}

// Throws InvalidArgument unless `condition` holds. The parts are joined only then.
template <class... Parts>
void Require(bool condition, const Parts&... message) {
  if (!condition) Fail(Code::kInvalidArgument, message...);
}

inline const TdmApi& Api() {
  if (internal::api_table == nullptr) Fail(Code::kFailedPrecondition, "call tandem::Initialize() first");
  return *internal::api_table;
}

namespace internal {

[[noreturn, gnu::cold, gnu::noinline]] inline void Throw(TdmError* error) {
  const auto code = static_cast<Code>(Api().error_code(error));
  std::string message = Api().error_message(error);
  Api().error_destroy(error);
  throw Error(code, std::move(message));
}

[[gnu::cold, gnu::noinline]] inline TdmError* CurrentExceptionToError() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return api_table->error_create(static_cast<int32_t>(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return api_table->error_create(TDM_RESOURCE_EXHAUSTED, "out of memory");
  } catch (const std::exception& error) {
    return api_table->error_create(TDM_INTERNAL, error.what());
  } catch (...) {
    return api_table->error_create(TDM_INTERNAL, "an exception of unknown type was thrown");
  }
}

}  // namespace internal

// Takes what a C call returned, and throws it unless it is null.
inline void ThrowIfError(TdmError* error) {
  if (error != nullptr) internal::Throw(error);
}

// Runs `body` on behalf of a C caller, and returns what it throws.
template <class Body>
TdmError* CatchErrors(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return internal::CurrentExceptionToError();
  }
}

}  // namespace tandem

// Logs through the core's glog. `level` is TDM_LOG_INFO, TDM_LOG_WARNING, TDM_LOG_ERROR, or N for GLOG_v=N and above.
#define TANDEM_LOG(level, ...)                                                            \
  do {                                                                                    \
    if (::tandem::Api().log_enabled(level) != 0) {                                        \
      ::tandem::Api().log(level, __FILE__, __LINE__, ::tandem::Str(__VA_ARGS__).c_str()); \
    }                                                                                     \
  } while (false)

#endif  // TANDEM_ERROR_H_
