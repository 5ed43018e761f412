// Passes that are wrong on purpose, one for each way in which a check must fail.
#include <signal.h>
#include <unistd.h>

#include "tandem/ops/elementwise.h"
#include "tandem/ops/shape.h"
#include "tandem/pass.h"

namespace tandem {
namespace {

Op FindOp(Program program, std::string_view name) {
  for (const Op op : program.ops()) {
    if (op.is(name)) return op;
  }
  Fail(Code::kNotFound, "the program has no ", name);
}

void ChangeFirstOutput(const PassRun& run, const std::function<Value(Value)>& change) {
  const Op output = FindOp(run.module().main(), "output");
  const InsertBefore cursor(output);
  const Value changed = change(output.operand(0));
  output.set_operand(0, changed);
}

void AverageInPlaceOfSum(const PassRun& run) {
  for (const Op op : run.module().main().ops()) {
    if (op.is("all_reduce")) op.set("reduction", "mean");
  }
}

void ScaleStartup(const PassRun& run) {
  for (const Op op : run.module().startup().ops()) {
    if (!op.is("assign") || !IsFloat(op.operand(0).dtype())) continue;
    const InsertBefore cursor(op);
    op.set_operand(0, op.operand(0) * 1.5);
  }
}

void Misbehave(const PassRun& run) {
  if (run.module().rank() != run.option<int>("rank")) return;
  const auto how = run.option<std::string>("how");
  if (how == "crash") raise(SIGSEGV);
  if (how == "exit") _exit(0);
  if (how == "throw") Fail(Code::kInternal, "this pass gives up");
  if (how == "invalid") run.module().main().first().MoveBefore(Op());
  TANDEM_LOG(1, "The planted pass is at work");
  if (how == "hang") pause();
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  using namespace tandem;
  const auto add = [&](const char* name, std::vector<Option> options, std::function<void(const PassRun&)> run) {
    AddPass(registrar, {name, "Wrong on purpose.", "per-rank", Numerics::kExact, std::move(options)}, std::move(run));
  };
  add("planted.average", {}, AverageInPlaceOfSum);
  add("planted.startup", {}, ScaleStartup);
  add("planted.misbehave", {{"how", "", "crash, exit, throw, invalid or hang"}, {"rank", 1, "where"}}, Misbehave);
  add("planted.scale", {{"by", 1.0, "a factor for the first output"}, {"rank", 0, "where"}}, [](const PassRun& run) {
    if (run.module().rank() != run.option<int>("rank")) return;
    ChangeFirstOutput(run, [&](Value value) { return value * run.option<double>("by"); });
  });
  add("planted.reshape", {},
      [](const PassRun& run) { ChangeFirstOutput(run, [](Value value) { return Unsqueeze(value, 0); }); });
  add("planted.reroute", {},
      [](const PassRun& run) { ChangeFirstOutput(run, [](Value value) { return Opaque(value); }); });
  add("planted.misplace", {}, [](const PassRun& run) {
    const Value output = FindOp(run.module().main(), "output").operand(0);
    output.set("offsets", Shape(output.rank(), 0));
  });
  add("planted.go_quiet", {{"rank", 1, "where"}}, [](const PassRun& run) {
    for (const Op op : run.module().main().ops()) {
      if (op.is("all_reduce") && run.module().rank() == run.option<int>("rank")) op.ReplaceWith(op.operands());
    }
  });
  AddPass(registrar, {.name = "planted.jealous", .summary = "Conflicts on purpose.", .excludes = {"planted.reroute"}},
          [](const PassRun&) {});
  add("planted.drop_output", {}, [](const PassRun& run) { FindOp(run.module().main(), "output").Erase(); });
}
