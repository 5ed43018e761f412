// What kernels ask of the GPU. host/platform.h gives the same on the host. Include device.h, which chooses.
#ifndef OPS_CUDA_GPU_PLATFORM_H_
#define OPS_CUDA_GPU_PLATFORM_H_

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "ops/cuda/grid.h"
#include "tandem/error.h"
#include "tandem/half.h"

#define TANDEM_DEVICE __device__ __forceinline__
// For long functions that unrolled loops call.
#define TANDEM_DEVICE_CALL __device__ __noinline__
#define TANDEM_UNROLL _Pragma("unroll")

namespace tandem::cuda {

TANDEM_DEVICE int ThreadIndex() { return static_cast<int>(threadIdx.x); }
TANDEM_DEVICE int ThreadCount() { return static_cast<int>(blockDim.x); }
TANDEM_DEVICE int64_t BlockIndex() { return blockIdx.x; }
TANDEM_DEVICE int64_t BlockCount() { return gridDim.x; }

// Every thread of the block must call it.
TANDEM_DEVICE void SyncBlock() { __syncthreads(); }

// The value of the lane whose number differs from this one's in the bits of `mask`. Every lane must call it.
template <class T>
TANDEM_DEVICE T ShuffleXor(T value, int mask) {
  return __shfl_xor_sync(0xffffffffU, value, mask);
}

// The block's Grid::shared_bytes, aligned to 16.
template <class T>
TANDEM_DEVICE T* SharedMemory() {
  extern __shared__ uint4 block_memory[];
  return reinterpret_cast<T*>(block_memory);
}

// True for only the first to ask.
TANDEM_DEVICE bool Claim(unsigned int* flag) { return atomicCAS(flag, 0U, 1U) == 0U; }

// One access of 1, 2 or 4 words, at an address that is a multiple of their size.
template <int kWords>
TANDEM_DEVICE void LoadWords(const void* from, uint32_t* words) {
  if constexpr (kWords == 4) {
    const uint4 all = *static_cast<const uint4*>(from);
    words[0] = all.x, words[1] = all.y, words[2] = all.z, words[3] = all.w;
  } else if constexpr (kWords == 2) {
    const uint2 all = *static_cast<const uint2*>(from);
    words[0] = all.x, words[1] = all.y;
  } else {
    words[0] = *static_cast<const uint32_t*>(from);
  }
}

// To global memory. The compiler would take a plain assignment apart, to share its end with a caller's other branch.
template <int kWords>
TANDEM_DEVICE void StoreWords(const uint32_t* words, void* to) {
  if constexpr (kWords == 4) {
    __stwb(static_cast<uint4*>(to), make_uint4(words[0], words[1], words[2], words[3]));
  } else if constexpr (kWords == 2) {
    __stwb(static_cast<uint2*>(to), make_uint2(words[0], words[1]));
  } else {
    *static_cast<uint32_t*>(to) = words[0];
  }
}

TANDEM_DEVICE float FromFloat16Bits(uint16_t bits) { return __half2float(__ushort_as_half(bits)); }
TANDEM_DEVICE uint16_t ToFloat16Bits(float x) { return __half_as_ushort(__float2half_rn(x)); }
TANDEM_DEVICE uint16_t ToBFloat16Bits(float x) { return __bfloat16_as_ushort(__float2bfloat16_rn(x)); }

// With `low` in the low half.
template <class T>
TANDEM_DEVICE uint32_t ToPairBits(float low, float high) {
  uint32_t bits;
  if constexpr (std::is_same_v<T, Float16>) {
    const __half2_raw pair = __floats2half2_rn(low, high);
    bits = pair.x | static_cast<uint32_t>(pair.y) << 16;
  } else {
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
    bits = pair.x | static_cast<uint32_t>(pair.y) << 16;
  }
  return bits;
}

// The tensor cores' instructions, which every lane must call. A warp holds an 8 x 8 matrix of 16-bit elements in one
// word a lane: lane 4 * r + t has the columns 2 * t and 2 * t + 1 of row r.

// Reads four such matrices, or their transposes. Lane 8 * j + r points to row r of matrix j, in shared memory.
template <bool kTransposed>
TANDEM_DEVICE void LoadMatrices(const void* row, uint32_t* words) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(row));
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  }
}

// c += a * transpose(b). `a` is 16 x 16, as its upper left, lower left, upper right and lower right matrices; `b` is
// 8 x 16, as its left and right; and `c` is 16 x 8, as the two elements of its upper and the two of its lower.
template <class T>
TANDEM_DEVICE void MultiplyMatrices(const uint32_t* a, const uint32_t* b, float* c) {
  if constexpr (std::is_same_v<T, Float16>) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
        "%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  } else {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, "
        "%2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  }
}

// The bound keeps the compiler from using more registers than a block of that size has.
template <int kMaxThreads, class Body>
__global__ void __launch_bounds__(kMaxThreads) RunBody(const __grid_constant__ Body body, const unsigned int* failed) {
  if (failed == nullptr || *failed == 0) body();
}

template <int kMaxThreads, class Body>
void StartGrid(const StreamContext& stream, const Grid& grid, const Body& body, const unsigned int* failed) {
  const auto blocks = static_cast<unsigned int>(std::min<int64_t>(grid.blocks, std::numeric_limits<int>::max()));
  void* arguments[] = {const_cast<Body*>(&body), &failed};
  const cudaError_t status = cudaLaunchKernel(RunBody<kMaxThreads, Body>, dim3(blocks), dim3(grid.threads), arguments,
                                              grid.shared_bytes, stream.stream);
  if (status != cudaSuccess) Fail(Code::kInternal, "CUDA could not launch a kernel: ", cudaGetErrorString(status));
}

}  // namespace tandem::cuda

#endif  // OPS_CUDA_GPU_PLATFORM_H_
