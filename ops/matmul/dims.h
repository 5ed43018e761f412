// Which dimensions of a matmul's operands play which part.
#ifndef OPS_MATMUL_DIMS_H_
#define OPS_MATMUL_DIMS_H_

#include <optional>

#include "ops/common/checks.h"
#include "tandem/ops/matmul.h"

namespace tandem {

inline MatMulDims MatMulAttributes(Op op) {
  return {op.get<int>("batch_dims", 0), op.get<int>("contract_dims", 1), op.get<bool>("transpose_a", false),
          op.get<bool>("transpose_b", false)};
}

// Something that an operand has for each dimension, such as its size or its stride, sorted by the dimension's part.
struct DimGroups {
  Shape batch;
  // M for the left operand, and N for the right.
  Shape free;
  Shape contracted;
};

inline bool IsContractedFirst(const MatMulDims& dims, int operand) {
  return operand == 0 ? dims.transpose_a : !dims.transpose_b;
}

inline DimGroups GroupDims(const Shape& items, const MatMulDims& dims, int operand) {
  const auto rest = items.begin() + dims.batch_dims;
  if (IsContractedFirst(dims, operand)) {
    return {{items.begin(), rest}, {rest + dims.contract_dims, items.end()}, {rest, rest + dims.contract_dims}};
  }
  const auto contracted = items.end() - dims.contract_dims;
  return {{items.begin(), rest}, {rest, contracted}, {contracted, items.end()}};
}

template <class List>
List Joined(List first, const List& second, const List& third) {
  first.insert(first.end(), second.begin(), second.end());
  first.insert(first.end(), third.begin(), third.end());
  return first;
}

// Checks the first two operands and the attributes.
inline Type ProductType(Op op) {
  const DType dtype = CommonDType({op.operand(0), op.operand(1)});
  RequireFloat(dtype);
  const MatMulDims dims = MatMulAttributes(op);
  const Type a = op.operand(0).type();
  const Type b = op.operand(1).type();
  Require(dims.batch_dims >= 0 && dims.contract_dims >= 0 &&
              dims.contract_dims <= std::min(a.rank(), b.rank()) - dims.batch_dims,
          "the operands ", a, " and ", b, " cannot both have ", dims.batch_dims, " 'batch_dims' and ",
          dims.contract_dims, " 'contract_dims'");
  DimGroups left = GroupDims(a.shape, dims, 0);
  const DimGroups right = GroupDims(b.shape, dims, 1);
  Require(Compatible(left.batch, right.batch), "the batch dimensions of ", a, " and ", b, " are ", left.batch, " and ",
          right.batch, ", but must be equal");
  Require(Compatible(left.contracted, right.contracted), "the contracted dimensions of ", a, " and ", b, " are ",
          left.contracted, " and ", right.contracted, ", but must be equal; check 'transpose_a' and 'transpose_b'");
  for (int i = 0; i < dims.batch_dims; ++i) left.batch[i] = std::max(left.batch[i], right.batch[i]);
  return {dtype, Joined(left.batch, left.free, right.free)};
}

// The stride of the dimensions taken as one, if they can be.
inline std::optional<int64_t> MergedStride(const Shape& sizes, const Shape& strides) {
  if (ElementCount(sizes) <= 1) return 1;
  int64_t stride = 0;
  int64_t merged = 1;
  for (size_t i = sizes.size(); i-- > 0; merged *= sizes[i]) {
    if (merged == 1) stride = strides[i];
    if (sizes[i] != 1 && strides[i] != stride * merged) return std::nullopt;
  }
  return stride;
}

}  // namespace tandem

#endif  // OPS_MATMUL_DIMS_H_
