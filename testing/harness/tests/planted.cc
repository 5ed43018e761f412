// Passes that are wrong on purpose, one for each way in which a check must fail.
#include <signal.h>
#include <unistd.h>

#include <cmath>
#include <cstring>

#include "tandem/kernel.h"
#include "tandem/op_definition.h"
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
  if (how == "mislead") Fail(Code::kInternal, "it is not the option 'x' that fails without the passes in float64");
  if (how == "invalid") run.module().main().first().MoveBefore(Op());
  TANDEM_LOG(1, "The planted pass is at work");
  if (how == "hang") pause();
}

// It copies its operand, unless that is float64 or is no multiple of 1/4, as the attribute `when` says.
Kernel FragileCopy(const KernelSetup& setup) {
  const Type type = setup.op().result().type();
  const bool is_wide = type.dtype == DType::kF64;
  const bool fails_if_wide = setup.op().get<std::string>("when") == "float64";
  const bool crashes = setup.op().get<std::string>("how") == "crash";
  return [=](const Launch& launch) {
    const bool is_jittered =
        !is_wide && std::fmod(launch.operand<float>(0)[0] + launch.operand<float>(0)[3], 0.25F) != 0;
    if (fails_if_wide ? is_wide : is_jittered) {
      if (crashes) raise(SIGKILL);
      Fail(Code::kInternal, "this kernel gives up");
    }
    std::memmove(launch.result<char>(0), launch.operand<char>(0), type.bytes());
  };
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  using namespace tandem;
  const auto add = [&](const char* name, std::vector<Option> options, std::function<void(const PassRun&)> run) {
    AddPass(registrar, {name, "Wrong on purpose.", "per-rank", Numerics::kExact, std::move(options)}, std::move(run));
  };
  AddOp(registrar, "planted.fragile", "Fails on purpose.", [](Op op) { return std::vector{op.operand(0).type()}; });
  AddKernel(registrar, "cpu", "planted.fragile", FragileCopy);
  AddPass(registrar,
          {"planted.mend",
           "Scales in place of planted.fragile.",
           "per-rank",
           Numerics::kReassociates,
           {{"by", 1.0, "the factor"}}},
          [](const PassRun& run) {
            const Op op = FindOp(run.module().main(), "planted.fragile");
            const InsertBefore cursor(op);
            op.ReplaceWith({op.operand(0) * run.option<double>("by")});
          });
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
