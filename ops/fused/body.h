// The `body` of fused_elementwise and fused_matmul: a function of scalars, which the op applies at every position.
#ifndef OPS_FUSED_BODY_H_
#define OPS_FUSED_BODY_H_

#include <vector>

#include "tandem/ir.h"

namespace tandem {

struct Body {
  explicit Body(Op op) : module(op.get<Module>("body")) {
    for (const Op inner : module.main().ops()) {
      if (inner.is("input")) {
        inputs.push_back(inner.result());
      } else if (inner.is("output")) {
        outputs.push_back(inner.operand(0));
      } else {
        steps.push_back(inner);
      }
    }
  }

  Module module;
  // One for each operand. In fused_matmul, the first stands for the product of the first two operands.
  Values inputs;
  // In order. Each is a fill_constant, or an elementwise op with one result.
  std::vector<Op> steps;
  // One for each result. An input may be among them.
  Values outputs;
};

}  // namespace tandem

#endif  // OPS_FUSED_BODY_H_
