// Eager mode: the builder calls of a static program, run at once on the same kernels.
#ifndef TANDEM_EAGER_H_
#define TANDEM_EAGER_H_

#include <algorithm>
#include <string>
#include <unordered_map>
#include <vector>

#include "tandem/executor.h"
#include "tandem/ir.h"

namespace tandem {

// Runs each op as it is added to either program of module(); an op that fails throws from its builder. The values are
// those of the first step of the same static program. They are kept until this object goes. Gradients and sharding
// need whole programs, so they are not available.
//
//   Eager eager;
//   Tensor twos = eager.Get(2 * Ones(eager.program(), {DType::kF32, {2, 2}}));
class Eager {
 public:
  explicit Eager(const ExecutorOptions& options = {}) : executor_(options) {
    module_.set("rank", options.rank);
    module_.set("world_size", options.world_size);
    const auto observer = [](void* self, TdmOp* op) {
      return CatchErrors([&] { static_cast<Eager*>(self)->Execute(Op(op)); });
    };
    for (const Program program : module_.programs()) Api().program_observe(program.c(), observer, this);
  }
  Eager(const Eager&) = delete;
  Eager& operator=(const Eager&) = delete;
  ~Eager() {
    for (const int32_t which : {TDM_STARTUP, TDM_MAIN}) {
      internal::api_table->program_observe(internal::api_table->module_program(module_.c_or_null(), which), nullptr,
                                           nullptr);
    }
  }

  const Module& module() const { return module_; }
  Program program() const { return module_.main(); }
  Scope scope() const { return executor_.scope(); }

  Tensor Get(Value value) const {
    const auto found = tensors_.find(value);
    Require(found != tensors_.end(), "the value %", value.name(), " is not of this eager program");
    return found->second;
  }

 private:
  void Execute(Op op) {
    if (op.is("constant") || op.is("input")) {
      Require(op.is("constant") || op.has("default"), "eager mode has no feeds; use Constant in place of Input");
      tensors_[op.result()] = op.get<Tensor>(op.is("input") ? "default" : "value");
    } else if (op.is("read")) {
      const auto name = op.get<std::string>("name");
      const bool changed = op.program() == program() && on_entry_.count(name) != 0;
      tensors_[op.result()] = changed ? on_entry_.at(name) : scope().Get(name);
    } else if (op.is("assign")) {
      Assign(op.program(), op.get<std::string>("name"), Get(op.operand(0)));
    } else if (!op.is("output")) {
      RunAlone(op);
    }
  }

  void Assign(Program assigner, const std::string& name, const Tensor& value) {
    const std::vector<std::string> set = scope().names();
    if (assigner == program() && std::binary_search(set.begin(), set.end(), name)) {
      on_entry_.emplace(name, scope().Get(name));
    }
    scope().Set(name, value);
  }

  void RunAlone(Op op) {
    const Module alone;
    for (const char* name : {"rank", "world_size", "groups"}) alone.set(name, module_.attr(name));
    Values inputs;
    Attrs feeds;
    for (const Value operand : op.operands()) {
      const std::string name = Str("operand", inputs.size());
      inputs.push_back(alone.main().Input(name, Get(operand).type()));
      feeds.set(name, Get(operand));
    }
    const Values results = alone.main().Create(op.name(), inputs, op.attrs()).results();
    const std::vector<Tensor> tensors = executor_.Run(alone.main(), feeds, {results.begin(), results.end()});
    for (size_t i = 0; i < tensors.size(); ++i) tensors_[op.result(static_cast<int>(i))] = tensors[i];
  }

  Module module_;
  Executor executor_;
  std::unordered_map<Value, Tensor> tensors_;
  // What the variables that the main program has assigned held before, since that is what it reads.
  std::unordered_map<std::string, Tensor> on_entry_;
};

}  // namespace tandem

#endif  // TANDEM_EAGER_H_
