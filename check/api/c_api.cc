// The function table of libtandem_check.so.
#include "check/api/check.h"
#include "check/messages/wire.h"
#include "check/report/report.h"
#include "check/report/verdict_text.h"

namespace tandem::harness {
namespace {

// Going through the wire format refuses a misspelt field, and one from a header that is newer than this library.
template <class Message>
Message Read(TdmAttr fields) {
  const Attr given = Attr::FromC(fields);
  return Parse<Message>(SerializeFields(Message::kMessageName, given.is_none() ? Attrs() : given.AsDict()));
}

template <class Call>
TdmError* Serve(const TdmCheckCallbacks* callbacks, TdmAttr* result, const Call& call) {
  const TdmCheckCallbacks table = callbacks == nullptr ? TdmCheckCallbacks{} : *callbacks;
  bool is_cancelled = false;
  const auto on_event = [&](const Event& event) {
    if (table.on_event != nullptr) table.on_event(table.data, internal::MessageToAttr(event).c());
  };
  const auto throw_if_cancelled = [&] {
    is_cancelled = is_cancelled || (table.is_cancelled != nullptr && table.is_cancelled(table.data) != 0);
    if (is_cancelled) throw Cancelled{"was cancelled"};
  };
  return CatchErrors([&] {
    try {
      *result = internal::MessageToAttr(call(Context{InstalledWorker(), on_event, throw_if_cancelled})).Detach();
    } catch (const Cancelled& cancelled) {
      Fail(Code::kCancelled, "the call ", cancelled.how);
    }
  });
}

TdmError* CheckForC(TdmAttr fields, const TdmCheckCallbacks* callbacks, TdmAttr* result) {
  return Serve(callbacks, result, [&](const Context& context) {
    const auto request = Read<Request>(fields);
    CheckResult verdict = RunCheck(request, context);
    try {
      WriteReport(request, verdict);
    } catch (const Error& error) {
      verdict.notes.emplace_back(error.what());
      context.on_event({EventKind::kWarning, error.what()});
    }
    return verdict;
  });
}

TdmError* FuzzForC(TdmAttr fields, const TdmCheckCallbacks* callbacks, TdmAttr* result) {
  return Serve(callbacks, result, [&](const Context& context) { return RunFuzz(Read<Request>(fields), context); });
}

TdmError* RunForC(TdmAttr fields, const TdmCheckCallbacks* callbacks, TdmAttr* result) {
  return Serve(callbacks, result,
               [&](const Context& context) { return RunModel(Read<RunOptions>(fields), context, true); });
}

TdmError* ReplayForC(const char* folder, TdmAttr fields, const TdmCheckCallbacks* callbacks, TdmAttr* result) {
  return Serve(callbacks, result, [&](const Context& context) {
    auto options = Read<LaunchOptions>(fields);
    if (fields.kind == TDM_ATTR_NONE || !Attr::FromC(fields).AsDict().has("device")) options.device.clear();
    return RunReplay(folder, options, context);
  });
}

TdmError* DescribeForC(TdmAttr request, TdmAttr fields, TdmAttr* description) {
  return CatchErrors([&] {
    const auto result = Read<CheckResult>(fields);
    const Attrs texts{{"text", VerdictText(result)}, {"html", report::HtmlReport(Read<Request>(request), result)}};
    *description = Attr(texts).Detach();
  });
}

}  // namespace
}  // namespace tandem::harness

extern "C" const TdmCheckApi* TandemGetCheckApi(int32_t abi_version) {
  namespace harness = tandem::harness;
  static const TdmCheckApi kTable{TDM_END_OF(TdmCheckApi, describe),
                                  harness::CheckForC,
                                  harness::FuzzForC,
                                  harness::RunForC,
                                  harness::ReplayForC,
                                  harness::DescribeForC};
  static const TdmApi* const kCore = tandem::internal::api_table = TandemGetApi(TDM_ABI_VERSION);
  return abi_version == TDM_ABI_VERSION && kCore != nullptr ? &kTable : nullptr;
}
