// Errors and logging.
#include <glog/logging.h>

#include <mutex>
#include <string>
#include <utility>

#include "core/api/table.h"

struct TdmError {
  int32_t code;
  std::string message;
};

namespace tandem::core {
namespace {

thread_local const TdmLogSink* current_sink = nullptr;

void Log(int32_t level, const char* file, int32_t line, const char* message) {
  if (current_sink != nullptr) return current_sink->log(current_sink->data, level, message);
  // As late as can be, so that a program that embeds Tandem gets to set glog up itself.
  static std::once_flag once;
  std::call_once(once, [] {
    if (google::IsGoogleLoggingInitialized()) return;
    FLAGS_logtostderr = true;
    google::InitGoogleLogging("tandem");
  });
  const google::LogSeverity severity = level <= TDM_LOG_ERROR     ? google::GLOG_ERROR
                                       : level == TDM_LOG_WARNING ? google::GLOG_WARNING
                                                                  : google::GLOG_INFO;
  google::LogMessage(file, line, severity).stream() << message;
}

}  // namespace

void AddDiagnosticFunctions(TdmApi& api) {
  api.error_create = [](int32_t code, const char* message) { return new TdmError{code, message}; };
  api.error_code = [](const TdmError* error) { return error->code; };
  api.error_message = [](const TdmError* error) { return error->message.c_str(); };
  api.error_destroy = [](TdmError* error) { delete error; };
  api.log_enabled = [](int32_t level) -> int32_t { return level <= TDM_LOG_INFO || level <= FLAGS_v; };
  api.log = Log;
  api.log_redirect = [](const TdmLogSink* sink) { return std::exchange(current_sink, sink); };
}

}  // namespace tandem::core
