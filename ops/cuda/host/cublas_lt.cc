#include "ops/cuda/host/cublas_lt.h"

#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>
#include <vector>

#include "tandem/half.h"

struct HostMatrixLayout {
  cudaDataType_t type;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int32_t batch = 1;
  int64_t batch_stride = 0;
};

struct HostMatmulDesc {
  cublasComputeType_t compute;
  cudaDataType_t scale;
  int32_t transposes[2] = {CUBLAS_OP_N, CUBLAS_OP_N};
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
  void* auxiliary = nullptr;
  int64_t auxiliary_leading = 0;
};

struct HostMatmulPreference {
  cublasLtMatmulAlgo_t allowed = {{256, 256, 256, 256}, 0};
  uint32_t reduction_schemes = 7;
};

namespace {

using tandem::BFloat16;
using tandem::Float16;
using tandem::internal::BitCast;

constexpr int kMaxGridDimension = 65535;
// The bit of the epilogues that read or write GELU's argument.
constexpr uint32_t kHasAuxiliary = 128;

template <class T>
cublasStatus_t Assign(T& attribute, const void* value, size_t size) {
  if (size != sizeof attribute) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&attribute, value, size);
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t Destroy(T* descriptor) {
  delete descriptor;
  return CUBLAS_STATUS_SUCCESS;
}

double Read(cudaDataType_t type, const void* data, int64_t at) {
  if (type == CUDA_R_16F) return static_cast<const Float16*>(data)[at];
  if (type == CUDA_R_16BF) return static_cast<const BFloat16*>(data)[at];
  return type == CUDA_R_32F ? static_cast<const float*>(data)[at] : static_cast<const double*>(data)[at];
}

void Write(double value, cudaDataType_t type, void* data, int64_t at) {
  if (type == CUDA_R_16F) static_cast<Float16*>(data)[at] = Float16(static_cast<float>(value));
  if (type == CUDA_R_16BF) static_cast<BFloat16*>(data)[at] = BFloat16(static_cast<float>(value));
  if (type == CUDA_R_32F) static_cast<float*>(data)[at] = static_cast<float>(value);
  if (type == CUDA_R_64F) static_cast<double*>(data)[at] = value;
}

int64_t At(const HostMatrixLayout& layout, int64_t matrix, int64_t row, int64_t column) {
  return matrix * layout.batch_stride + column * layout.leading + row;
}

// One matrix's rows, or else its columns, one after the other.
std::vector<double> Vectors(const HostMatrixLayout& layout, const void* data, int64_t matrix, bool rows, bool tf32) {
  std::vector<double> values(layout.rows * layout.columns);
  for (int64_t column = 0; column < layout.columns; ++column) {
    for (int64_t row = 0; row < layout.rows; ++row) {
      double value = Read(layout.type, data, At(layout, matrix, row, column));
      if (tf32) value = BitCast<float>(BitCast<uint32_t>(static_cast<float>(value)) & 0xffffe000U);
      values[rows ? row * layout.columns + column : column * layout.rows + row] = value;
    }
  }
  return values;
}

bool Fit(const HostMatmulDesc& operation, const HostMatrixLayout& a, const HostMatrixLayout& b,
         const HostMatrixLayout& c, const HostMatrixLayout& d) {
  const bool widens = (a.type == CUDA_R_16F || a.type == CUDA_R_16BF) && d.type == CUDA_R_32F;
  if (a.type != b.type || c.type != d.type || (a.type != d.type && !widens)) return false;
  if (a.batch != d.batch || b.batch != d.batch || c.batch != d.batch) return false;
  if ((operation.epilogue & kHasAuxiliary) != 0 &&
      (operation.auxiliary == nullptr || operation.auxiliary_leading % 8 != 0 ||
       operation.auxiliary_leading < d.rows)) {
    return false;
  }
  const bool is_double = d.type == CUDA_R_64F;
  const bool turn_a = operation.transposes[0] == CUBLAS_OP_T;
  const bool turn_b = operation.transposes[1] == CUBLAS_OP_T;
  return (operation.compute == CUBLAS_COMPUTE_64F) == is_double &&
         operation.scale == (is_double ? CUDA_R_64F : CUDA_R_32F) && (turn_a ? a.columns : a.rows) == d.rows &&
         (turn_b ? b.rows : b.columns) == d.columns && (turn_a ? a.rows : a.columns) == (turn_b ? b.columns : b.rows) &&
         c.rows == d.rows && c.columns == d.columns;
}

bool IsAligned(const void* address, uintptr_t bytes) { return reinterpret_cast<uintptr_t>(address) % bytes == 0; }

double Gelu(double x) { return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))); }

// By a central difference, so that it shares no formula with the kernels.
double GeluSlope(double x) { return (Gelu(x + 1e-6) - Gelu(x - 1e-6)) / 2e-6; }

// What the epilogue makes of the sum at a row and column.
double Finish(const HostMatmulDesc& operation, cudaDataType_t type, double sum, int64_t row, int64_t column) {
  const int64_t at = column * operation.auxiliary_leading + row;
  if (operation.epilogue == CUBLASLT_EPILOGUE_DGELU) return sum * GeluSlope(Read(type, operation.auxiliary, at));
  if ((operation.epilogue & CUBLASLT_EPILOGUE_BIAS) != 0) sum += Read(type, operation.bias, row);
  if ((operation.epilogue & kHasAuxiliary) != 0) Write(sum, type, operation.auxiliary, at);
  return (operation.epilogue & CUBLASLT_EPILOGUE_GELU) != 0 ? Gelu(sum) : sum;
}

}  // namespace

const char* cublasLtGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED ? "not supported" : "invalid value";
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType_t type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  if (rows == 0 || columns == 0 || leading < static_cast<int64_t>(rows)) return CUBLAS_STATUS_INVALID_VALUE;
  *layout = new HostMatrixLayout{type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name,
                                                const void* value, size_t size) {
  if (name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return Assign(layout->batch, value, size);
  return Assign(layout->batch_stride, value, size);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return Destroy(layout); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  *operation = new HostMatmulDesc{compute, scale};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t size) {
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE) return Assign(operation->epilogue, value, size);
  if (name == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return Assign(operation->bias, value, size);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER) return Assign(operation->auxiliary, value, size);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD) return Assign(operation->auxiliary_leading, value, size);
  return Assign(operation->transposes[name], value, size);
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) { return Destroy(operation); }

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  *preference = new HostMatmulPreference;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t name, const void* value,
                                                    size_t size) {
  if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return Assign(preference->allowed.workspace_bytes, value, size);
  if (name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return Assign(preference->reduction_schemes, value, size);
  return Assign(preference->allowed.alignments[name], value, size);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) { return Destroy(preference); }

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtContext* /*handle*/, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t* results, int* found) {
  if (wanted < 1 || !Fit(*operation, *a, *b, *c, *d)) return CUBLAS_STATUS_INVALID_VALUE;
  const bool has_epilogue = operation->epilogue != CUBLASLT_EPILOGUE_DEFAULT;
  if (d->batch > kMaxGridDimension ||
      (has_epilogue && (d->rows % 2 != 0 || d->rows % 3 == 0 || d->batch > 1 || d->type == CUDA_R_64F))) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  results[0].algo = preference->allowed;
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtContext* /*handle*/, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_bytes,
                              CUstream_st* /*stream*/) {
  const uint32_t* alignments = algorithm->alignments;
  if (!Fit(*operation, *a_layout, *b_layout, *c_layout, *d_layout) || !IsAligned(a, alignments[0]) ||
      !IsAligned(b, alignments[1]) || !IsAligned(c, alignments[2]) || !IsAligned(d, alignments[3]) ||
      !IsAligned(operation->bias, 16) || !IsAligned(operation->auxiliary, 16) || !IsAligned(workspace, 256) ||
      workspace_bytes < algorithm->workspace_bytes) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  std::memset(workspace, 0xff, algorithm->workspace_bytes);
  const cudaDataType_t type = d_layout->type;
  const bool tf32 = operation->compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  const double c_factor = Read(operation->scale, beta, 0);
  for (int64_t matrix = 0; matrix < d_layout->batch; ++matrix) {
    const std::vector<double> rows = Vectors(*a_layout, a, matrix, operation->transposes[0] == CUBLAS_OP_N, tf32);
    const std::vector<double> columns = Vectors(*b_layout, b, matrix, operation->transposes[1] == CUBLAS_OP_T, tf32);
    const int64_t depth = std::ssize(rows) / d_layout->rows;
    for (int64_t j = 0; j < d_layout->columns; ++j) {
      for (int64_t i = 0; i < d_layout->rows; ++i) {
        const double* row = &rows[i * depth];
        double sum = Read(operation->scale, alpha, 0) * std::inner_product(row, row + depth, &columns[j * depth], 0.0);
        if (c_factor != 0) sum += c_factor * Read(type, c, At(*c_layout, matrix, i, j));
        Write(Finish(*operation, type, sum, i, j), type, d, At(*d_layout, matrix, i, j));
      }
    }
  }
  return CUBLAS_STATUS_SUCCESS;
}
