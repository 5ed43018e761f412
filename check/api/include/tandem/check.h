// Checks passes from a program that links libtandem_check.so, after tandem::Initialize(). docs/library.md shows it in
// use, and tandem/check_messages.h has every field of the request and the result.
//
// The library reads no environment variable, sets no signal handler and prints nothing. Any number of threads may call
// it at once. Each function throws Error for bad input, and if the reference side cannot run.
#ifndef TANDEM_CHECK_H_
#define TANDEM_CHECK_H_

#include <exception>
#include <functional>
#include <string>

#include "tandem/c/check.h"
#include "tandem/check_messages.h"

namespace tandem::harness {

// Both functions are called on the caller's own thread. If one throws, the call is cancelled and throws the same.
struct Callbacks {
  std::function<void(const Event&)> on_event = nullptr;
  // It is asked several times a second. Once it gives true, the workers are ended and the call throws kCancelled.
  std::function<bool()> is_cancelled = nullptr;
};

inline bool IsFault(const CheckResult& result) {
  return result.verdict == Verdict::kDifferent || result.verdict == Verdict::kFailed;
}

inline const char* ToString(Verdict verdict) {
  constexpr const char* kNames[] = {"same", "different", "failed", "untested"};
  return kNames[static_cast<int>(verdict)];
}

}  // namespace tandem::harness

namespace tandem::internal {

// `before` are the arguments that `function` takes before its request.
template <class Result, class Function, class... Before>
Result CallChecker(Function TdmCheckApi::* function, const Attr& request, const harness::Callbacks& callbacks,
                   Before... before) {
  const TdmCheckApi* api = TandemGetCheckApi(TDM_ABI_VERSION);
  if (api == nullptr)
    Fail(Code::kFailedPrecondition, "libtandem_check.so does not offer ABI version ", TDM_ABI_VERSION);
  struct Call {
    const harness::Callbacks& callbacks;
    std::exception_ptr thrown;
  } call{callbacks, nullptr};
  const auto on_event = [](void* data, TdmAttr event) {
    Call& self = *static_cast<Call*>(data);
    try {
      if (self.callbacks.on_event) self.callbacks.on_event(MessageFromAttr<harness::Event>(Attr::FromC(event)));
    } catch (...) {
      self.thrown = std::current_exception();
    }
  };
  const auto is_cancelled = [](void* data) -> int32_t {
    Call& self = *static_cast<Call*>(data);
    try {
      if (self.callbacks.is_cancelled && self.callbacks.is_cancelled()) return 1;
    } catch (...) {
      self.thrown = std::current_exception();
    }
    return self.thrown ? 1 : 0;
  };
  const TdmCheckCallbacks table{TDM_END_OF(TdmCheckCallbacks, is_cancelled), &call, on_event, is_cancelled};
  TdmAttr written{};
  TdmError* error = (api->*function)(before..., request.c(), &table, &written);
  const Attr result = Attr::Adopt(written);
  if (call.thrown && error != nullptr) Api().error_destroy(error);
  if (call.thrown) std::rethrow_exception(call.thrown);
  ThrowIfError(error);
  return MessageFromAttr<Result>(result);
}

}  // namespace tandem::internal

namespace tandem::harness {

// Runs the model with the passes off and on, as `tandem check` does.
inline CheckResult Check(const Request& request, const Callbacks& callbacks = {}) {
  return internal::CallChecker<CheckResult>(&TdmCheckApi::check, internal::MessageToAttr(request), callbacks);
}

// Checks the passes on generated programs, or on mutations of the request's model, as `tandem fuzz` does.
inline CheckResult Fuzz(const Request& request, const Callbacks& callbacks = {}) {
  return internal::CallChecker<CheckResult>(&TdmCheckApi::fuzz, internal::MessageToAttr(request), callbacks);
}

// Runs the model once, with the passes, as `tandem run` does. If a rank fails, the result is not `ok`.
inline RunResult Run(const RunOptions& options, const Callbacks& callbacks = {}) {
  return internal::CallChecker<RunResult>(&TdmCheckApi::run, internal::MessageToAttr(options), callbacks);
}

struct ReplayOptions : LaunchOptions {
  // Unless a device is named, the folder's is used.
  ReplayOptions() { device.clear(); }
};

// Repeats the check in a reproduction folder, and loads the plugins there. The case keeps its ranks and its seed.
inline CheckResult Replay(const std::string& folder, const ReplayOptions& options = {},
                          const Callbacks& callbacks = {}) {
  return internal::CallChecker<CheckResult>(&TdmCheckApi::replay, internal::MessageToAttr(options), callbacks,
                                            folder.c_str());
}

}  // namespace tandem::harness

#endif  // TANDEM_CHECK_H_
