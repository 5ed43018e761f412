// Random ops. Each is a pure function of its `key` attribute, the random state and an element's position in the whole
// tensor, so its values do not depend on sharding, fusion, recomputation or device.
#ifndef TANDEM_OPS_RANDOM_H_
#define TANDEM_OPS_RANDOM_H_

#include <utility>

#include "tandem/guards.h"
#include "tandem/ops/builder.h"

namespace tandem {

// The name of the i64[2] variable that holds the seed and the step, and of the startup program's input that sets it.
inline constexpr const char* kRandomState = "random_state";

// The seed and the step. The first call adds the variable; unless it is fed, the seed is the module's `seed` attribute.
// The startup program is step 0, and each run of the main program is one more.
inline Value RandomState(Program program) {
  const Module module = program.module();
  const Program startup = module.startup();
  if (!module.FindVariable(kRandomState)) {
    const Tensor initial = Tensor::Of<int64_t>({2}, {module.get<int64_t>("seed", 0), 0});
    module.AddVariable(kRandomState, initial.type());
    const CursorGuard first(startup, startup.first(), Op());
    const Op input = startup.CreateTyped("input", {}, {{"name", kRandomState}, {"default", initial}}, {initial.type()});
    startup.Assign(kRandomState, input.result().Named(kRandomState));
  }
  if (const Value known = program.Find(kRandomState)) return known;
  const CursorGuard first(program, program.first(), Op());
  Value state = program.Read(kRandomState);
  Rebind(state, Build("add", state, {program.Constant(Tensor::Of<int64_t>({2}, {0, 1}))}).result());
  return state;
}

// A key that no other random op of the module has.
inline int64_t NewRandomKey(const Module& module) {
  const auto key = module.get<int64_t>("random_keys", 0);
  module.set("random_keys", key + 1);
  return key;
}

namespace internal {

inline Value Random(const char* name, Target program, const Type& type, Attrs attrs) {
  attrs.set("shape", type.shape);
  attrs.set("dtype", type.dtype);
  attrs.set("key", NewRandomKey(program.module()));
  return program.Create(name, {RandomState(program)}, std::move(attrs), program.at).result();
}

}  // namespace internal

// In [low, high).
inline Value RandomUniform(Target program, const Type& type, double low = 0, double high = 1) {
  return internal::Random("random_uniform", program, type, {{"low", low}, {"high", high}});
}
inline Value RandomNormal(Target program, const Type& type, double mean = 0, double stddev = 1) {
  return internal::Random("random_normal", program, type, {{"mean", mean}, {"stddev", stddev}});
}

// Zeroes each element with probability `rate`, and divides the others by 1 - rate.
inline Value Dropout(Operand x, double rate) {
  if (rate == 0) return x;
  const Program program = x.program();
  return Build("dropout", x, {RandomState(program)}, {{"rate", rate}, {"key", NewRandomKey(program.module())}})
      .result();
}

}  // namespace tandem

#endif  // TANDEM_OPS_RANDOM_H_
