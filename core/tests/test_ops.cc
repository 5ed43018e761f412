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
  const auto add = [&](const PassDefinition& definition) {
    AddPass(registrar, definition, note(definition.name.substr(5)));
  };
  add({.name = "test.fuse", .summary = "", .kind = PassKind::kFusion, .recommended_for = {"cpu"}});
  add({.name = "test.after_b", .summary = "", .after = {"test.b"}, .recommended_for = {"sim"}});
  add({.name = "test.before_a", .summary = "", .before = {"test.a"}});
  add({.name = "test.between", .summary = "", .after = {"test.b"}, .before = {"test.a"}});
  add({.name = "test.circle", .summary = "", .after = {"test.a"}, .before = {"test.before_a"}});
  add({.name = "test.loner", .summary = "", .excludes = {"test.a", "test.b"}, .recommended_for = {"cpu"}});
  add({.name = "test.too_late", .summary = "", .before = {"test.early"}});
  add({.name = "test.picky", .summary = "", .options = {{"k", 1, ""}}, .check = [](const PassRequest& request) {
         Require(request.option<int>("k") > 0, "k must be positive on ", request.device());
       }});
  AddPass(registrar, {"test.count", ""}, [](const PassRun& run) {
    run.context().set("test.count", run.context().get("test.count", 0) + 1);
    run.context().set("test.count.applied", run.context().applied());
  });
  AddPass(registrar, {"test.spoil", "", "per-rank", Numerics::kExact, {{"how", "", ""}}}, [](const PassRun& run) {
    const Program main = run.module().main();
    const auto how = run.option<std::string>("how");
    if (how == "operand") main.Find("y").producer().set_operand(0, main.Find("z"));
    if (how == "operand_type") main.Find("x").set_type({DType::kI32, {3, 2}});
    if (how == "result_type") main.Find("y").set_type({DType::kI32, {3, 2}});
    if (how == "op_attribute") main.Find("y").producer().set("stream", -1);
    if (how == "result_attribute") main.Find("y").set("offsets", Shape{0});
    if (how == "new_op") main.CreateTyped("test.copy", {}, {}, {});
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
