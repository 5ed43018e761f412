// Frozen: a program that embeds version 1. It loads the plugin that it is given, and trains with that plugin's pass.
#include <cstdio>

#include "tandem/compile.h"
#include "tandem/embed.h"
#include "tandem/executor.h"
#include "tandem/optimizers.h"

int main(int, char** argv) {
  using namespace tandem;
  Initialize();
  LoadPlugin(argv[1]);

  const Module module;
  const Type type{DType::kF32, {2}};
  const Value error = -Parameter(module, "w", type, ConstantInit(0)) + module.main().Input("target", type);
  const Value loss = Sum(error * error);
  module.main().Output("loss", loss);
  Minimize(loss, "sgd:lr=0.25");

  CompileOptions options;
  options.passes = {"v1.neg_to_scale"};
  options.after_pass = [](const PassReport& pass, const Module&) {
    if (pass.changed && !pass.required) std::puts(Str("changed by ", pass.name).c_str());
  };
  const Module compiled = Compile(Module::Parse(module.ToBinary()), options).module;

  const Executor executor;
  executor.Run(compiled.startup());
  for (int step = 0; step < 3; ++step) {
    const Attrs outputs = executor.Run(compiled.main(), {{"target", Tensor::FromValues(type, {8, 16})}});
    std::puts(Str("loss ", outputs.get<Tensor>("loss").at(0)).c_str());
  }
  std::puts(Str("w ", executor.scope().Get("w").values()).c_str());
  try {
    Module::Parse("tandem 1 main { %x = no_such_op() }");
  } catch (const Error& refusal) {
    std::puts(refusal.what());
  }
  return TandemGetApi(TDM_ABI_VERSION + 1000) == nullptr ? 0 : 1;
}
