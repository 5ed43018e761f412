// Declaring state and parameters, and asking for gradients.
#ifndef TANDEM_VARIABLES_H_
#define TANDEM_VARIABLES_H_

#include <functional>
#include <string>

#include "tandem/ops/builder.h"
#include "tandem/ops/creation.h"
#include "tandem/ops/random.h"

namespace tandem {

// Builds a variable's first value in the startup program.
using Initializer = std::function<Value(Target startup, const Type& type)>;

inline Initializer ConstantInit(double value) {
  return [value](Target startup, const Type& type) { return FillConstant(startup, type, value); };
}
inline Initializer NormalInit(double stddev) {
  return [stddev](Target startup, const Type& type) { return RandomNormal(startup, type, 0, stddev); };
}
inline Initializer TensorInit(const Tensor& tensor) {
  return [tensor](Target startup, const Type&) { return startup.Constant(tensor, startup.at); };
}

// Declares a variable, initialises it in the startup program, and returns its value on entry to the main program.
inline Value Variable(const Module& module, const std::string& name, const Type& type,
                      const Initializer& initializer = ConstantInit(0), Location at = Location::Here()) {
  module.AddVariable(name, type);
  module.startup().Assign(name, initializer({module.startup(), at}, type), at);
  return module.main().Read(name, at);
}

// A variable that optimizers update.
inline Value Parameter(const Module& module, const std::string& name, const Type& type, const Initializer& initializer,
                       Location at = Location::Here()) {
  const Value value = Variable(module, name, type, initializer, at);
  module.FindVariable(name).set("trainable", true);
  return value;
}

// The gradients of a floating-point `loss` of one element. This only adds a `gradient` marker op, which the gradients
// stage expands, so passes on the forward program need not know of it.
inline Values Gradients(Operand loss, const Values& with_respect_to) {
  return Build("gradient", loss, with_respect_to).results();
}

}  // namespace tandem

#endif  // TANDEM_VARIABLES_H_
