// Auto-parallel, step by step, and what it decided. Meshes and ShardTensor are in tandem/sharding.h.
// Compile and Executor take these steps unasked; call them to look at the results. docs/sharding.md has the method.
#ifndef TANDEM_DISTRIBUTED_H_
#define TANDEM_DISTRIBUTED_H_

#include <string>
#include <utility>
#include <vector>

#include "tandem/compile.h"
#include "tandem/sharding.h"

namespace tandem {

// Each of the three leaves `module` as it is, and first takes the earlier steps that it has not been through.

// The completer: gives every value and variable a sharding.
inline Module Complete(const Module& module, CompileOptions options = {}) {
  options.stop_after = "complete";
  return Compile(module, options).module;
}

// The resharder: gives every op an implementation, and puts `reshard` ops where producers and consumers disagree.
inline Module InsertReshards(const Module& module, CompileOptions options = {}) {
  options.stop_after = "reshard";
  return Compile(module, options).module;
}

// The partitioner: gives one rank's module, with local shapes and communication ops.
inline Module Partition(const Module& module, int rank, CompileOptions options = {}) {
  options.rank = rank;
  options.stop_after = "partition";
  return Compile(module, options).module;
}

// The identity. Its result has the sharding `dims` (as for ShardTensor), and that of `x` is left to completion.
inline Value Reshard(Value x, const Mesh& mesh, const std::vector<std::string>& dims, Location at = Location::Here()) {
  return ShardTensor(x.program().Create("reshard", {x}, {}, at).result(), mesh, dims);
}

// Answers questions about a module that has been through any of the steps.
class DistributedContext {
 public:
  explicit DistributedContext(const Module& module) : meshes_(Meshes(module)) {}

  // The ops that move data between shardings have the type "reshard".
  static std::string impl_type(Op op) { return op.get<std::string>("impl_type", "default"); }
  static int impl_idx(Op op) { return op.get<int>("impl_idx", 0); }

  // Per dimension, -1 if it is whole, and otherwise the index in the mesh of the major axis that splits it.
  std::vector<int> dims_mapping(Value value) const {
    std::vector<int> mapping(value.rank(), -1);
    if (!value.has("shard")) return mapping;
    const auto sharding = value.get<Sharding>("shard");
    for (const Mesh& mesh : meshes_) {
      for (size_t i = 0; mesh.name == sharding.mesh && i < mapping.size() && i < sharding.dims.size(); ++i) {
        if (!sharding.dims[i].empty()) mapping[i] = mesh.AxisIndex(sharding.dims[i].front());
      }
    }
    return mapping;
  }
  std::vector<int> input_dims_mapping(Op op, int index = 0) const { return dims_mapping(op.operand(index)); }
  std::vector<int> output_dims_mapping(Op op, int index = 0) const { return dims_mapping(op.result(index)); }

 private:
  std::vector<Mesh> meshes_;
};

}  // namespace tandem

#endif  // TANDEM_DISTRIBUTED_H_
