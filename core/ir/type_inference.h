#ifndef CORE_IR_TYPE_INFERENCE_H_
#define CORE_IR_TYPE_INFERENCE_H_

#include <vector>

#include "core/ir/module.h"

namespace tandem::core {

// Collects the types that a plugin appends.
struct TypeCollector : TdmTypeSink {
  TypeCollector();
  std::vector<Type> types;
};

// Checks the op against its type rule, and gives its result types. Errors name the op and its operands' types.
std::vector<Type> InferTypes(const Op& op);

// Brings every type that follows from another up to date, after the types of inputs or resolved ops have changed.
void PropagateTypes(Program& program);

bool HasKnownTypes(const std::vector<Value*>& values);

// For messages: "(f32[2], i64[])".
std::string DescribeTypes(const std::vector<Value*>& values);

}  // namespace tandem::core

#endif  // CORE_IR_TYPE_INFERENCE_H_
