// A whole reduction on the GPU. The order in which it combines elements depends on the shape alone.
#ifndef OPS_REDUCE_CUDA_REDUCER_H_
#define OPS_REDUCE_CUDA_REDUCER_H_

#include <vector>

#include "ops/reduce/cuda/pass.h"
#include "tandem/type.h"

namespace tandem::cuda {

class Reducer {
 public:
  // `from` has elements. `to` has its compute type, to which totals are rounded only at the end.
  Reducer(Reduction reduction, const Type& from, const std::vector<bool>& reduced, DType to);

  int64_t workspace_bytes() const { return workspace_bytes_; }

  void operator()(const StreamContext& stream, const void* from, void* to, char* workspace) const;

 private:
  Reduction reduction_;
  Type from_;
  DType to_;
  std::vector<ReductionPass> passes_;
  // In the workspace: of the widened operand if it is a narrow integer, and of what each pass but the last gives.
  std::vector<int64_t> offsets_;
  int64_t workspace_bytes_;
};

}  // namespace tandem::cuda

#endif  // OPS_REDUCE_CUDA_REDUCER_H_
