// The CUDA kernels of the communication ops.
#include "distributed/communication/kernels.h"
#include "plugins/devices/cuda/context.h"
#include "plugins/devices/cuda/runtime.h"

namespace tandem::communication {
namespace {

// cudaMemcpy2DAsync takes no longer pitch.
constexpr int64_t kMaxPitch = (int64_t{1} << 31) - 1;

cudaStream_t CudaStreamOf(const Launch& launch) { return static_cast<cuda::StreamContext*>(launch.c().stream)->stream; }

class GpuMemory final : public Memory {
 public:
  void* StreamFor(const Launch& launch) const override {
    Require((launch.c().communicator->communicator->flags & TDM_COMMUNICATOR_QUEUES_ON_GPU) != 0,
            "this communicator cannot reach a GPU's memory; use nccl");
    return launch.c().stream;
  }

  void Zero(const Launch& launch, void* destination, int64_t bytes) const override {
    TANDEM_CUDA(cudaMemsetAsync, destination, 0, bytes, CudaStreamOf(launch));
  }

  // One side of the matrix is a group's size, so few strided copies do it.
  void Transpose(const Launch& launch, const char* from, int64_t rows, int64_t columns, int64_t run_bytes,
                 char* to) const override {
    const int64_t row_bytes = columns * run_bytes;
    const int64_t column_bytes = rows * run_bytes;
    const auto copy = [&](char* start, int64_t pitch, const char* source, int64_t source_pitch, int64_t runs) {
      if (std::max(pitch, source_pitch) <= kMaxPitch) {
        TANDEM_CUDA(cudaMemcpy2DAsync, start, pitch, source, source_pitch, run_bytes, runs, cudaMemcpyDeviceToDevice,
                    CudaStreamOf(launch));
        return;
      }
      for (int64_t run = 0; run < runs; ++run) {
        TANDEM_CUDA(cudaMemcpyAsync, start + run * pitch, source + run * source_pitch, run_bytes,
                    cudaMemcpyDeviceToDevice, CudaStreamOf(launch));
      }
    };
    for (int64_t line = 0; line < std::min(rows, columns); ++line) {
      if (rows <= columns) {
        copy(to + line * run_bytes, column_bytes, from + line * row_bytes, run_bytes, columns);
      } else {
        copy(to + line * column_bytes, run_bytes, from + line * run_bytes, row_bytes, rows);
      }
    }
  }
};

}  // namespace
}  // namespace tandem::communication

TANDEM_PLUGIN(registrar) {
  tandem::communication::AddKernels(registrar, "cuda", *registrar.Keep(tandem::communication::GpuMemory()));
}
