// The parts that ranks hold of a tensor, and how they make up the whole.
#ifndef CHECK_MODEL_SHARD_H_
#define CHECK_MODEL_SHARD_H_

#include <string>
#include <vector>

#include "tandem/ir.h"

namespace tandem::harness {

// What one rank holds of a tensor.
struct Shard {
  std::string name;
  Tensor tensor;
  Shape global_shape;
  Shape offsets;
  // If this is not empty, the whole is reshaped to it once it is assembled.
  Shape stored_shape = {};
};

// `layout` is the value or variable that `tensor` is this rank's part of.
Shard MakeShard(std::string name, Tensor tensor, Value layout);

// Gives whole tensors by name, from each rank's shards. Where ranks hold different copies of a part, the first rank's
// goes into the whole, and each other is added as "NAME@rankR", so that none is lost.
Attrs Assemble(const std::vector<std::vector<Shard>>& by_rank);

}  // namespace tandem::harness

#endif  // CHECK_MODEL_SHARD_H_
