// The steps of auto-parallel. Each changes a module in place, and leaves one that prints.
#ifndef DISTRIBUTED_PARTITIONER_STEPS_H_
#define DISTRIBUTED_PARTITIONER_STEPS_H_

#include "tandem/ir.h"

namespace tandem::partitioner {

// Gives every value and variable a `shard`. The user's stay as they are, and get `annotated = true`.
//
//   %x = input "x" {shard = @m[x, _]}        %x = input "x" : f32[4,8] {shard = @m[x, _], annotated = true}
//   %y = relu(%x)                       =>   %y = relu(%x) : f32[4,8] {shard = @m[x, _]}
void CompleteShardings(const Module& module);

// Gives every op an `impl_type` and an `impl_idx`, and operands that are sharded as that implementation needs them.
// Each inserted `reshard` op is one move, named in `how`, and says in `reason` who disagreed.
//
//   %s = reduce_sum(%y) {axes = [0]}    =>   %1 = reduce_sum(%y) : f32[8] {shard = @m[_] partial sum(x)}
//                                            %s = reshard(%1) {how = "all_reduce"} : f32[8] {shard = @m[_]}
void MakeReshardsExplicit(const Module& module);

// Turns the module into that of its `rank`: local shapes, unrolled micro-batches, and communication for each `reshard`.
void Localize(const Module& module);

}  // namespace tandem::partitioner

#endif  // DISTRIBUTED_PARTITIONER_STEPS_H_
