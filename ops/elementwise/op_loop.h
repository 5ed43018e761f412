// Which loop computes an op. The op's own kernel and the fused ones both ask here, and so agree to the bit.
#ifndef OPS_ELEMENTWISE_OP_LOOP_H_
#define OPS_ELEMENTWISE_OP_LOOP_H_

#include <vector>

#include "ops/common/convert.h"
#include "ops/elementwise/analysis.h"
#include "ops/elementwise/loops.h"

namespace tandem {

inline constexpr int kMostLoopOperands = 3;

struct OpLoop {
  // Null for an op that has none.
  ElementLoop loop;
  // The element types that the loop takes, and then the one that it gives.
  std::vector<DType> types;
  Affine affine = {};
};

inline ElementLoop FindNumericLoop(std::string_view op, DType compute) {
  if (compute == DType::kI64) return FindPlainLoop<int64_t>(op);
  if (compute == DType::kU64) return FindPlainLoop<uint64_t>(op);
  if (const ElementLoop loop = FindFloatLoop(op, compute == DType::kF64)) return loop;
  return compute == DType::kF64 ? FindPlainLoop<double>(op) : FindPlainLoop<float>(op);
}

inline OpLoop FindOpLoop(Op op) {
  const DType result = op.result().dtype();
  if (op.is("select")) return {SelectLoop(SizeOf(result)), {DType::kBool, result, result, result}};
  if (op.is("and") || op.is("or") || op.is("not")) {
    return {LogicalLoop(op.name()), std::vector(op.operand_count() + 1, DType::kBool)};
  }
  const DType compute = ComputeType(op.operand(0).dtype());
  std::vector<DType> types(op.operand_count(), compute);
  types.push_back(result == DType::kBool ? DType::kBool : compute);
  if (op.is("scale") || op.is("increment")) return {FindNumericLoop("scale", compute), types, AffineAttributes(op)};
  return {FindNumericLoop(op.name(), compute), types};
}

}  // namespace tandem

#endif  // OPS_ELEMENTWISE_OP_LOOP_H_
