// The CUDA kernels of matmul and fused_matmul.
#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "ops/cuda/families.h"
#include "ops/elementwise/cuda/map.h"
#include "ops/fused/body.h"
#include "ops/matmul/cuda/blas.h"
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

std::optional<BlasProduct> PlanProduct(const KernelSetup& setup) {
  const Op op = setup.op();
  const std::optional<BlasOperand> a = TransposeOf(setup, 1);
  const std::optional<BlasOperand> b = TransposeOf(setup, 0);
  if (!a || !b) return std::nullopt;
  const DimGroups left = GroupDims(op.operand(0).shape(), MatMulAttributes(op), 0);
  const DimGroups right = GroupDims(op.operand(1).shape(), MatMulAttributes(op), 1);
  const BlasProduct product{op.operand(0).dtype(),
                            ElementCount(right.free),
                            ElementCount(left.free),
                            ElementCount(left.contracted),
                            ElementCount(left.batch),
                            *a,
                            *b,
                            WorkspaceBytes(op.result(0).type())};
  setup.set_workspace_bytes(product.workspace_bytes);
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

// A body that adds a bias, a tensor of the result's shape or both to the product, and may apply a function to the sum.
struct Epilogue {
  // Operands, or -1.
  int bias = -1;
  int addend = -1;
  std::optional<ElementOp> activation;
  // The activation's result: 1 if the sum is a result too.
  int last = 0;
};

// Whether it is one row of the result, which has `length` elements.
bool IsRowOf(const Shape& row, const Shape& result, int64_t length) {
  const auto first = std::ranges::find_if(row, [](int64_t size) { return size != 1; });
  return ElementCount(row) == length && std::equal(first, row.end(), result.end() - (row.end() - first));
}

// Takes `step` into the epilogue if it adds a suitable operand to `sum`.
bool MatchAddition(const KernelSetup& setup, const BlasProduct& product, const Body& body, Op step, Value sum,
                   Epilogue& epilogue) {
  if (!step.is("add") || (step.operand(0) != sum && step.operand(1) != sum)) return false;
  const auto input =
      std::find(body.inputs.begin() + 1, body.inputs.end(), step.operand(step.operand(0) == sum ? 1 : 0));
  if (input == body.inputs.end()) return false;
  const int operand = static_cast<int>(input - body.inputs.begin()) + 1;
  const Shape shape = setup.op().operand(operand).shape();
  const Shape result = setup.op().result(0).shape();
  const bool is_bias = epilogue.bias < 0 && product.batch == 1 && IsRowOf(shape, result, product.m);
  if (!setup.is_dense(operand) || !(is_bias || (epilogue.addend < 0 && ElementCount(shape) == ElementCount(result)))) {
    return false;
  }
  (is_bias ? epilogue.bias : epilogue.addend) = operand;
  return true;
}

std::optional<Epilogue> MatchEpilogue(const KernelSetup& setup, const BlasProduct& product) {
  const Body body(setup.op());
  Epilogue epilogue;
  Value sum = body.inputs[0];
  auto step = body.steps.begin();
  for (; step != body.steps.end() && MatchAddition(setup, product, body, *step, sum, epilogue); ++step) {
    sum = step->result();
  }
  if (step == body.steps.end()) return body.outputs == Values{sum} ? std::optional(epilogue) : std::nullopt;

  if (step + 1 != body.steps.end() || !(step->is("gelu") || step->is("relu")) || step->operand(0) != sum) {
    return std::nullopt;
  }
  epilogue.activation = step->is("gelu") ? ElementOp::kGelu : ElementOp::kRelu;
  if (body.outputs == Values{sum, step->result()}) {
    epilogue.last = 1;
  } else if (body.outputs != Values{step->result()}) {
    return std::nullopt;
  }
  return epilogue;
}

// What cuBLASLt does not do runs as elementwise kernels. Its ReLU would lose NaNs, and its GELU may be no more precise
// than 16 bits need.
Kernel PrepareFusedMatMul(const KernelSetup& setup) {
  if (HasEmptyOperand(setup.op()) || setup.op().operand(0).dtype() == DType::kF64) return nullptr;
  const std::optional<BlasProduct> planned = PlanProduct(setup);
  const std::optional<Epilogue> matched = planned ? MatchEpilogue(setup, *planned) : std::nullopt;
  if (!matched) return nullptr;
  const int64_t length = planned->m;
  const auto walk = WalkOver<3>({planned->batch * planned->n, length}, {{length, 1}, {length, 1}, {0, 1}});
  return [walk, prepared = *planned, epilogue = *matched](const Launch& launch) {
    const StreamContext& stream = StreamOf(launch);
    BlasProduct product = Bound(prepared, launch);
    const DType dtype = product.dtype;
    if (epilogue.addend >= 0) product.c = launch.operand(epilogue.addend);
    if (epilogue.bias >= 0) product.bias = launch.operand(epilogue.bias);
    product.gelu =
        epilogue.activation == ElementOp::kGelu && epilogue.last == 0 && SizeOf(dtype) == 2 && product.batch == 1;
    if (!Multiply(stream, product)) {
      const void* bias = std::exchange(product.bias, nullptr);
      product.gelu = false;
      Multiply(stream, product);
      if (bias != nullptr) Enqueue(stream, MapArgs{ElementOp::kAdd, dtype, {}, walk, product.d, product.d, bias});
    }
    if (!epilogue.activation || product.gelu) return;
    Enqueue(stream, MapArgs{*epilogue.activation, dtype, {}, walk, launch.result(epilogue.last), product.d});
  };
}

}  // namespace

void AddMatMulKernels(const AddFunction& add) {
  add("matmul", PrepareMatMul, TDM_KERNEL_ACCEPTS_STRIDES);
  add("fused_matmul", PrepareFusedMatMul, TDM_KERNEL_ACCEPTS_STRIDES);
}

}  // namespace tandem::cuda
