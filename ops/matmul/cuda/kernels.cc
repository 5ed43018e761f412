// The CUDA kernels of matmul and fused_matmul.
#include <algorithm>
#include <limits>
#include <optional>

#include "ops/cuda/families.h"
#include "ops/elementwise/cuda/map.h"
#include "ops/matmul/cuda/blas.h"
#include "ops/matmul/cuda/epilogue.h"
#include "ops/matmul/dims.h"

namespace tandem::cuda {
namespace {

// A matrix with these sizes and strides, if BLAS can describe it. The stride along a size of 1 means nothing.
std::optional<BlasOperand> ToBlas(int64_t rows, int64_t row_stride, int64_t columns, int64_t column_stride) {
  if ((rows == 1 || row_stride == 1) && (columns == 1 || column_stride >= rows)) {
    return BlasOperand{false, columns == 1 ? rows : column_stride, 0};
  }
  if ((columns == 1 || column_stride == 1) && (rows == 1 || row_stride >= columns)) {
    return BlasOperand{true, rows == 1 ? columns : row_stride, 0};
  }
  return std::nullopt;
}

// A row-major A * B is, read column-major, the product of B's transpose and A's. This gives an operand's transpose.
std::optional<BlasOperand> TransposeOf(const KernelSetup& setup, int operand) {
  const MatMulDims dims = MatMulAttributes(setup.op());
  const DimGroups sizes = GroupDims(setup.op().operand(operand).shape(), dims, operand);
  const DimGroups strides = GroupDims(setup.strides(operand), dims, operand);
  const auto batch = MergedStride(sizes.batch, strides.batch);
  const auto free = MergedStride(sizes.free, strides.free);
  const auto contracted = MergedStride(sizes.contracted, strides.contracted);
  if (!batch || !free || !contracted) return std::nullopt;
  const int64_t width = ElementCount(sizes.free);
  const int64_t depth = ElementCount(sizes.contracted);
  auto matrix = operand == 0 ? ToBlas(depth, *contracted, width, *free) : ToBlas(width, *free, depth, *contracted);
  if (!matrix || std::max({width, depth, matrix->leading}) > std::numeric_limits<int32_t>::max()) return std::nullopt;
  if (ElementCount(sizes.batch) > 1) matrix->batch_stride = *batch;
  return matrix;
}

// Room to split a small result's sums many ways, up to what NVIDIA recommends for Hopper.
int64_t WorkspaceBytes(const Type& result) {
  constexpr int64_t kLeast = 64 << 10;
  constexpr int64_t kMost = 32 << 20;
  constexpr int64_t kPerElement = 256;
  return std::max(std::min(result.elements(), kMost / kPerElement) * kPerElement, kLeast) +
         BlasProduct::kWorkspaceAlignment;
}

bool HasEmptyOperand(Op op) { return op.operand(0).type().elements() == 0 || op.operand(1).type().elements() == 0; }

// The largest power of two, up to 16, that divides the bytes of every matrix's rows and the bytes between them.
// cuBLASLt's fast kernels need 16. Where an operand starts is known only at the launch.
int64_t RowAlignment(const BlasProduct& product) {
  const int64_t elements = product.a.leading | product.a.batch_stride | (product.a.transposed ? product.k : product.m) |
                           product.b.leading | product.b.batch_stride | (product.b.transposed ? product.n : product.k);
  const int64_t bytes = elements * SizeOf(product.dtype) | product.m * SizeOf(product.result_dtype) | 16;
  return bytes & -bytes;
}

std::optional<BlasProduct> PlanProduct(const KernelSetup& setup) {
  const Op op = setup.op();
  const std::optional<BlasOperand> a = TransposeOf(setup, 1);
  const std::optional<BlasOperand> b = TransposeOf(setup, 0);
  if (!a || !b) return std::nullopt;
  const DimGroups left = GroupDims(op.operand(0).shape(), MatMulAttributes(op), 0);
  const DimGroups right = GroupDims(op.operand(1).shape(), MatMulAttributes(op), 1);
  const BlasProduct product{op.operand(0).dtype(),
                            op.result(0).dtype(),
                            ElementCount(right.free),
                            ElementCount(left.free),
                            ElementCount(left.contracted),
                            ElementCount(left.batch),
                            *a,
                            *b,
                            WorkspaceBytes(op.result(0).type())};
  setup.set_workspace_bytes(product.workspace_bytes);
  setup.Remark(Str("cuBLASLt, with rows in multiples of ", RowAlignment(product), " bytes"));
  return product;
}

BlasProduct Bound(BlasProduct product, const Launch& launch) {
  product.a.data = launch.operand(1);
  product.b.data = launch.operand(0);
  product.d = launch.result(0);
  product.workspace = launch.workspace();
  return product;
}

Kernel PrepareMatMul(const KernelSetup& setup) {
  if (HasEmptyOperand(setup.op())) return FillKernel<DeviceFill>(setup, 0);
  const std::optional<BlasProduct> product = PlanProduct(setup);
  if (!product) return nullptr;
  return [product = *product](const Launch& launch) { Multiply(StreamOf(launch), Bound(product, launch)); };
}

// For when cuBLASLt has no algorithm with the epilogue, on this GPU or at these addresses.
void MultiplyAndMap(const StreamContext& stream, const BlasProduct& product) {
  const bool keeps_argument = product.activation == Activation::kGelu && product.gelu_argument != nullptr;
  BlasProduct plain = product;
  plain.bias = plain.gelu_argument = nullptr;
  plain.activation = Activation::kNone;
  if (keeps_argument) plain.d = product.gelu_argument;
  Multiply(stream, plain);
  const auto map = [&](ElementOp op, void* result, const void* a, const void* b, int64_t b_row_stride) {
    const auto walk = WalkOver<3>({product.n, product.m}, {{product.m, 1}, {product.m, 1}, {b_row_stride, 1}});
    Enqueue(stream, MapArgs{op, product.result_dtype, {}, walk, result, a, b});
  };
  if (product.bias != nullptr) map(ElementOp::kAdd, plain.d, plain.d, product.bias, 0);
  if (product.activation == Activation::kGelu) map(ElementOp::kGelu, product.d, plain.d, nullptr, product.m);
  if (product.activation == Activation::kGeluGrad) {
    map(ElementOp::kGeluGrad, product.d, product.gelu_argument, plain.d, product.m);
  }
}

Kernel PrepareFusedMatMul(const KernelSetup& setup) {
  if (HasEmptyOperand(setup.op())) return setup.Decline("it is empty");
  if (setup.op().operand(0).dtype() == DType::kF64) return setup.Decline("cuBLASLt has no epilogue for f64");
  const std::optional<BlasProduct> planned = PlanProduct(setup);
  if (!planned) return nullptr;
  const std::optional<Epilogue> matched = MatchEpilogue(setup, *planned);
  if (!matched) return setup.Decline("cuBLASLt has no epilogue for its body");
  return [prepared = *planned, epilogue = *matched](const Launch& launch) {
    BlasProduct product = Bound(prepared, launch);
    product.d = launch.result(launch.c().result_count - 1);
    if (epilogue.addend >= 0) product.c = launch.operand(epilogue.addend);
    if (epilogue.bias >= 0) product.bias = launch.operand(epilogue.bias);
    product.activation = epilogue.activation;
    if (epilogue.gelu_argument >= 0) product.gelu_argument = launch.c().buffers[epilogue.gelu_argument];
    if (!Multiply(StreamOf(launch), product)) MultiplyAndMap(StreamOf(launch), product);
  };
}

}  // namespace

void AddMatMulKernels(const AddFunction& add) {
  add("matmul", PrepareMatMul, TDM_KERNEL_ACCEPTS_STRIDES);
  add("fused_matmul", PrepareFusedMatMul, TDM_KERNEL_ACCEPTS_STRIDES);
}

}  // namespace tandem::cuda
