#include <algorithm>
#include <type_traits>

#include "ops/matmul/cuda/blas.h"

#ifdef __CUDACC__
#include <cublasLt.h>
#else
#include "ops/cuda/host/cublas_lt.h"
#endif

namespace tandem::cuda {
namespace {

// No algorithm gains from more. Claiming no more also keeps the choice from depending on where a buffer lies.
constexpr uintptr_t kUsefulAlignment = 16;
// Some algorithms put the batch in a grid dimension, which ends at 65,535.
constexpr int64_t kMaxBatch = 1 << 15;

void Check(cublasStatus_t status, const char* call) {
  if (status != CUBLAS_STATUS_SUCCESS) Fail(Code::kInternal, call, " failed: ", cublasLtGetStatusString(status));
}

// One of cuBLASLt's descriptors. They live in the host's memory.
template <class Handle, auto kCreate, auto kSet, auto kDestroy>
class Descriptor {
 public:
  template <class... Arguments>
  explicit Descriptor(Arguments... arguments) {
    Check(kCreate(&handle_, arguments...), "creating a cuBLASLt descriptor");
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { kDestroy(handle_); }

  // The type is given, as each attribute has its own size.
  template <class T, class Attribute>
  void Set(Attribute attribute, std::type_identity_t<T> value) const {
    Check(kSet(handle_, attribute, &value, sizeof value), "setting a cuBLASLt attribute");
  }
  Handle get() const { return handle_; }

 private:
  Handle handle_ = nullptr;
};

using Operation = Descriptor<cublasLtMatmulDesc_t, cublasLtMatmulDescCreate, cublasLtMatmulDescSetAttribute,
                             cublasLtMatmulDescDestroy>;
using Preference = Descriptor<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceCreate,
                              cublasLtMatmulPreferenceSetAttribute, cublasLtMatmulPreferenceDestroy>;

cudaDataType_t DataType(DType dtype) {
  if (dtype == DType::kF16) return CUDA_R_16F;
  if (dtype == DType::kBF16) return CUDA_R_16BF;
  return dtype == DType::kF32 ? CUDA_R_32F : CUDA_R_64F;
}

class Matrix : public Descriptor<cublasLtMatrixLayout_t, cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutSetAttribute,
                                 cublasLtMatrixLayoutDestroy> {
 public:
  // cuBLASLt wants the sizes of the matrix as it is stored, and these are from after its transposition.
  Matrix(const BlasProduct& product, DType dtype, const BlasOperand& operand, uint64_t rows, uint64_t columns)
      : Descriptor(DataType(dtype), operand.transposed ? columns : rows, operand.transposed ? rows : columns,
                   operand.leading) {
    if (product.batch == 1) return;
    Set<int32_t>(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(product.batch));
    Set<int64_t>(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, operand.batch_stride);
  }
};

// Of every column of every matrix.
uint32_t Alignment(DType dtype, const BlasOperand& operand) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(operand.data) | operand.leading * SizeOf(dtype) |
                         operand.batch_stride * SizeOf(dtype) | kUsefulAlignment;
  return static_cast<uint32_t>(bits & -bits);
}

cublasComputeType_t ComputeTypeOf(DType dtype, bool tf32) {
  if (dtype == DType::kF64) return CUBLAS_COMPUTE_64F;
  return dtype == DType::kF32 && tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

cublasLtEpilogue_t EpilogueOf(const BlasProduct& product) {
  const bool has_bias = product.bias != nullptr;
  if (product.activation == Activation::kGeluGrad) return CUBLASLT_EPILOGUE_DGELU;
  if (product.activation == Activation::kNone) return has_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  if (product.gelu_argument == nullptr) return has_bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  return has_bias ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX;
}

bool MultiplyBatch(const StreamContext& stream, const BlasProduct& product) {
  const DType dtype = product.dtype;
  const bool is_double = dtype == DType::kF64;
  const Operation operation(ComputeTypeOf(dtype, stream.device->tf32), is_double ? CUDA_R_64F : CUDA_R_32F);
  operation.Set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSA, product.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  operation.Set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSB, product.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  operation.Set<uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE, EpilogueOf(product));
  if (product.bias != nullptr) operation.Set<const void*>(CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias);
  if (product.gelu_argument != nullptr) {
    operation.Set<void*>(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, product.gelu_argument);
    operation.Set<int64_t>(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, product.m);
  }

  const BlasOperand d{false, product.m, product.batch == 1 ? 0 : product.m * product.n, product.d};
  const BlasOperand c{false, d.leading, d.batch_stride, product.c != nullptr ? product.c : product.d};
  const Matrix left(product, dtype, product.a, product.m, product.k);
  const Matrix right(product, dtype, product.b, product.k, product.n);
  const Matrix result(product, product.result_dtype, d, product.m, product.n);

  const auto misplaced = reinterpret_cast<uintptr_t>(product.workspace);
  char* workspace = static_cast<char*>(product.workspace) + -misplaced % BlasProduct::kWorkspaceAlignment;
  const uint64_t workspace_bytes = product.workspace_bytes - BlasProduct::kWorkspaceAlignment;
  const Preference preference;
  preference.Set<uint64_t>(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
  // The other ways to split a sum round its parts to the result's type.
  preference.Set<uint32_t>(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  preference.Set<uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, Alignment(dtype, product.a));
  preference.Set<uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, Alignment(dtype, product.b));
  preference.Set<uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, Alignment(product.result_dtype, c));
  preference.Set<uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, Alignment(product.result_dtype, d));

  // cuBLASLt remembers its answers, so asking again is cheap.
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(stream.device->blas, operation.get(), left.get(), right.get(), result.get(),
                                     result.get(), preference.get(), 1, &best, &found);
  if (status == CUBLAS_STATUS_SUCCESS && found == 0) status = CUBLAS_STATUS_NOT_SUPPORTED;
  if (status == CUBLAS_STATUS_SUCCESS) {
    const double doubles[] = {1, product.c != nullptr ? 1.0 : 0.0};
    const float floats[] = {1, static_cast<float>(doubles[1])};
    const auto factor = [&](int which) {
      return is_double ? static_cast<const void*>(doubles + which) : floats + which;
    };
    status = cublasLtMatmul(stream.device->blas, operation.get(), factor(0), product.a.data, left.get(), product.b.data,
                            right.get(), factor(1), c.data, result.get(), product.d, result.get(), &best.algo,
                            workspace, workspace_bytes, stream.stream);
  }
  // An epilogue that it does not combine with these types, or with an addend, may get either answer.
  const bool is_refused = status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE;
  if (is_refused && EpilogueOf(product) != CUBLASLT_EPILOGUE_DEFAULT) return false;
  Check(status, "cuBLASLt's product");
  return true;
}

}  // namespace

bool Multiply(const StreamContext& stream, const BlasProduct& product) {
  // There is no preference for these two's alignment, and algorithms are known to assume this much.
  for (const void* extra : {product.bias, static_cast<const void*>(product.gelu_argument)}) {
    if (reinterpret_cast<uintptr_t>(extra) % kUsefulAlignment != 0) return false;
  }
  for (int64_t first = 0; first < product.batch; first += kMaxBatch) {
    const int64_t bytes = first * SizeOf(product.dtype);
    const int64_t result_bytes = first * product.m * product.n * SizeOf(product.result_dtype);
    BlasProduct part = product;
    part.batch = std::min(kMaxBatch, product.batch - first);
    part.a.data = static_cast<const char*>(product.a.data) + bytes * product.a.batch_stride;
    part.b.data = static_cast<const char*>(product.b.data) + bytes * product.b.batch_stride;
    part.d = static_cast<char*>(product.d) + result_bytes;
    if (product.c != nullptr) part.c = static_cast<const char*>(product.c) + result_bytes;
    if (!MultiplyBatch(stream, part)) return false;
  }
  return true;
}

}  // namespace tandem::cuda
