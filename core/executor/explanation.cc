#include "core/executor/explanation.h"

#include "absl/container/flat_hash_set.h"
#include "core/compiler/pass_manager.h"
#include "core/executor/plan.h"
#include "core/executor/segments.h"
#include "core/ir/transform.h"

namespace tandem::core {
namespace {

// Watches a compilation, and notes the ops that have no kernel when the last stage begins.
struct DecomposedOps {
  static TdmError* BeforePass(void* data, TdmAttr report, TdmModule* module) {
    return CatchErrors([&] {
      auto& self = *static_cast<DecomposedOps*>(data);
      if (self.is_noted || Attr::FromC(report).AsDict().get<std::string>("stage") != "plan") return;
      self.is_noted = true;
      const ModulePtr live = Clone(*Module::From(module));
      EraseDeadOps(live->main());
      for (const Op* op = live->main().first(); op != nullptr; op = op->next()) {
        std::string reason;
        if (!HasKernel(*op, self.device, &reason)) self.ops.push_back({{"op", Str(*op)}, {"reason", reason}});
      }
    });
  }

  std::string device;
  bool is_noted = false;
  std::vector<Attrs> ops = {};
};

Devices AbsentDevices(const std::string& name) {
  const auto device = std::make_shared<Device>(name);
  if (device->is_host()) return {{device, nullptr}, kHost};
  return {{std::make_shared<Device>(""), device}, kAccelerator};
}

int64_t BytesMoved(const Plan& plan, const Instruction& instruction) {
  if (!instruction.kernel) {
    const int64_t bytes = plan.storages[instruction.results[0]].bytes;
    return instruction.copy_direction == TDM_DEVICE_TO_DEVICE ? 2 * bytes : bytes;
  }
  absl::flat_hash_set<const Value*> values(instruction.op->operands().begin(), instruction.op->operands().end());
  values.insert(instruction.op->results().begin(), instruction.op->results().end());
  int64_t bytes = 0;
  for (const Value* value : values) bytes += value->type().bytes();
  return bytes;
}

}  // namespace

Attrs ExplainInPlace(Module& module, const Attrs& compile_options) {
  DecomposedOps decomposed{compile_options.get<std::string>("device", "")};
  const TdmPassObserver observer{TDM_END_OF(TdmPassObserver, after), &decomposed, DecomposedOps::BeforePass, nullptr};
  Attrs options = compile_options;
  options.set("stop_after", "");
  CompileInPlace(module, options, &observer);
  Program& main = module.main();
  EraseDeadOps(main);
  absl::flat_hash_map<const Op*, int64_t> positions;
  for (const Op* op = main.first(); op != nullptr; op = op->next()) {
    Require(!IsDynamic(*op), "the shape of ", *op, " depends on data, so the step can be planned only while it runs");
    positions.emplace(op, positions.size());
  }
  const Plan plan = LowerProgram(nullptr, main, AbsentDevices(decomposed.device));
  std::vector<Attrs> launches;
  launches.reserve(plan.instructions.size());
  for (const Instruction& instruction : plan.instructions) {
    launches.push_back({{"op", positions.at(instruction.op)},
                        {"is_copy", !instruction.kernel},
                        {"bytes", BytesMoved(plan, instruction)},
                        {"remark", instruction.kernel ? instruction.kernel->remark : ""}});
  }
  return {{"launches", launches}, {"decomposed", decomposed.ops}};
}

}  // namespace tandem::core
