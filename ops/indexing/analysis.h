// What the kernels of all devices read from an indexing op.
#ifndef OPS_INDEXING_ANALYSIS_H_
#define OPS_INDEXING_ANALYSIS_H_

#include <string>

#include "ops/indexing/scatter_reduction.h"
#include "tandem/ir.h"

namespace tandem {

inline int LineAxis(Op op) { return NormalizeAxis(op.get<int64_t>("axis"), op.operand(0).rank()); }

// A dense tensor as [outer, length, inner], where `length` is that of the op's axis.
struct Lines {
  int64_t outer;
  int64_t length;
  int64_t inner;
};

inline Lines LinesOf(Op op, int operand) {
  const Shape shape = op.operand(operand).shape();
  const auto axis = shape.begin() + LineAxis(op);
  return {ElementCount(Shape(shape.begin(), axis)), *axis, ElementCount(Shape(axis + 1, shape.end()))};
}

inline ScatterReduction ScatterReductionOf(Op op) {
  const auto given = op.get<std::string>("reduction", "replace");
  int index = 0;
  for (const char* name : {"replace", "sum", "mul", "max", "min"}) {
    if (given == name) return static_cast<ScatterReduction>(index);
    ++index;
  }
  Fail(Code::kInvalidArgument, "'reduction' must be replace, sum, mul, max or min, not '", given, "'");
}

}  // namespace tandem

#endif  // OPS_INDEXING_ANALYSIS_H_
