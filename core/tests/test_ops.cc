// The least that the core's tests need, so that they do not depend on the real ops.
#include "tandem/kernel.h"
#include "tandem/op_definition.h"
#include "tandem/pass.h"

namespace tandem {
namespace {

void AddPasses(Registrar& registrar) {
  const auto note = [](const std::string& name) {
    return [name](const PassRun& run) {
      run.module().set("trail", run.module().get<std::string>("trail", "") + name + " ");
    };
  };
  AddStage(registrar, "test.late", "per-rank");
  AddPass(registrar, {"test.late", "", "test.late"}, note("late"));
  AddPass(registrar, {"test.early", "", "forward"}, note("early"));
  AddPass(registrar, {"test.a", ""}, note("a"));
  AddPass(registrar, {"test.b", ""}, note("b"));
  AddPass(registrar, {"test.always", "", "global", Numerics::kExact, {}, 0, true}, note("always"));
  AddPass(registrar,
          {"test.options", "", "global", Numerics::kExact, {{"count", 2, ""}, {"rate", 0.5, ""}, {"on", false, ""}}},
          [](const PassRun& run) {
            run.module().set("seen", Str(run.option<int>("count"), run.option<double>("rate"), run.option<bool>("on")));
            run.ReportNumerics(Numerics::kReassociates);
          });
  AddPass(registrar, {"test.undo", ""},
          [](const PassRun& run) { run.module().main().Constant(Tensor()).producer().Erase(); });
  AddPass(registrar, {"test.break", ""}, [](const PassRun& run) { run.module().main().first().MoveBefore(Op()); });
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  using tandem::Op;
  tandem::AddOp(registrar, "test.copy", "", [](Op op) {
    tandem::RequireOperands(op, 1);
    return tandem::Types{op.operand(0).type()};
  });
  tandem::AddKernel(registrar, "cpu", "test.copy", [](const tandem::KernelSetup& setup) -> tandem::Kernel {
    return [bytes = setup.op().result().type().bytes()](const tandem::Launch& launch) {
      std::memcpy(launch.result(), launch.operand(0), bytes);
    };
  });
  tandem::AddOp(registrar, "test.pair", "", [](Op op) { return tandem::Types(2, op.operand(0).type()); });
  tandem::AddOp(registrar, "test.talk", "", [](Op) { return tandem::Types(); }, TDM_OP_COMMUNICATES);
  tandem::AddPasses(registrar);
}
