#include "testing/support/ir_test.h"

#include <cmath>
#include <cstring>

#include "check/report/canonical_text.h"
#include "tandem/compile.h"
#include "tandem/executor.h"

namespace tandem {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

Module Parse(const std::string& text) { return Module::Parse("tandem 1\n" + text); }

Compiled Apply(const std::string& pass, const std::string& text, int world_size) {
  return Compile(Parse(text), {.passes = {pass}, .rank = 0, .world_size = world_size, .stop_after = "last-pass"});
}

bool Changed(const Compiled& compiled) {
  for (const PassReport& report : compiled.passes) {
    if (report.index == 0) return report.changed;
  }
  Fail(Code::kInternal, "the pass did not run");
}

Attrs OneStep(const Module& module, const Attrs& feeds) {
  const Executor executor;
  executor.Run(module.startup());
  return executor.Run(module.main(), feeds);
}

bool SameBitsOrNan(const Tensor& a, const Tensor& b) {
  if (a.type() != b.type()) return false;
  const int64_t size = SizeOf(a.dtype());
  for (int64_t i = 0; i < a.elements(); ++i) {
    if (std::isnan(a.at(i)) && std::isnan(b.at(i))) continue;
    if (std::memcmp(static_cast<char*>(a.raw()) + i * size, static_cast<char*>(b.raw()) + i * size, size) != 0) {
      return false;
    }
  }
  return true;
}

}  // namespace

Module AfterPass(const std::string& pass, const std::string& text, int world_size) {
  return Apply(pass, text, world_size).module;
}

AssertionResult Rewrites(const std::string& pass, const std::string& text, const std::string& expected,
                         int world_size) {
  const std::string got = CanonicalText(AfterPass(pass, text, world_size));
  const std::string wanted = CanonicalText(Parse(expected));
  if (got == wanted) return AssertionSuccess();
  return AssertionFailure() << pass << " gave\n" << got << "in place of\n" << wanted;
}

AssertionResult LeavesAlone(const std::string& pass, const std::string& text, int world_size) {
  const Compiled compiled = Apply(pass, text, world_size);
  if (!Changed(compiled)) return AssertionSuccess();
  return AssertionFailure() << pass << " gave\n" << compiled.module.ToText();
}

AssertionResult KeepsResults(const std::string& pass, const std::string& text, const Attrs& feeds) {
  const Compiled compiled = Apply(pass, text, 1);
  if (!Changed(compiled)) return AssertionFailure() << pass << " changed nothing";
  const Attrs off = OneStep(Parse(text), feeds);
  const Attrs on = OneStep(compiled.module, feeds);
  if (off.empty()) return AssertionFailure() << "the program has no outputs";
  if (on.size() != off.size()) return AssertionFailure() << pass << " changed the number of outputs";
  for (const auto& [name, value] : off) {
    const auto other = on.get<Tensor>(name.c_str());
    if (SameBitsOrNan(value.AsTensor(), other)) continue;
    return AssertionFailure() << Str("'", name, "' is ", value.AsTensor().values(), " without ", pass, ", and ",
                                     other.values(), " with it");
  }
  return AssertionSuccess();
}

std::vector<std::string> OpNames(Program program) {
  std::vector<std::string> names;
  for (const Op op : program.ops()) names.emplace_back(op.name());
  return names;
}

}  // namespace tandem
