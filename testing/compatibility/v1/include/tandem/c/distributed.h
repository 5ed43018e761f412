/* What a plugin registers to say how an op runs on shards. The rules of tandem/c/base.h apply. */
#ifndef TANDEM_C_DISTRIBUTED_H_
#define TANDEM_C_DISTRIBUTED_H_

#include "tandem/c/base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One rank's part of an operand or result. It may be empty. */
typedef struct TdmShard {
  TdmAttr sharding;
  TdmType type;
  const int64_t* offsets;
  /* NULL for a result, and while an implementation is being chosen. */
  TdmValue* value;
} TdmShard;

/* An op with a sharding for each operand and result. */
typedef struct TdmShardedOp {
  size_t size;
  /* Of the global program, so with whole types. It must not be changed. */
  TdmOp* op;
  const TdmShard* operands;
  const TdmShard* results;
  /* The fields from here on are NULL while an implementation is being chosen. Local ops go in at this cursor. */
  TdmProgram* program;
  /* The group of the ranks that differ from this one only along `axes` (a list of names, major first), and this rank's
   * position in it. `ring_id` may be NULL. Every rank must ask for the same ring_ids in the same order. */
  TdmError* (*find_group)(const struct TdmShardedOp* self, TdmAttr axes, int32_t* ring_id, int32_t* position);
  /* Builds the op itself on the shards. `attrs` (a dictionary, or none) override its attributes. */
  TdmError* (*emit_same)(const struct TdmShardedOp* self, TdmAttr attrs, TdmValue** results);
} TdmShardedOp;

/* Which shardings an implementation is offered. */
enum {
  /* Those that the op's sharding rule allows. */
  TDM_OFFER_RULE,
  /* Those that split a factor which the rule keeps whole; or, of an op with no rule, whatever completion found. */
  TDM_OFFER_SPLIT_WHOLE,
  /* Those that split a factor which the rule keeps whole, with partial sums for the results that lack it. */
  TDM_OFFER_REDUCE_WHOLE,
  /* Those with partial sums for operand 0 and the results, although the rule says that the op is not linear. */
  TDM_OFFER_PARTIAL
};

/* Named "TYPE:NAME". TYPE is an op's name, "elementwise" or "default". */
#define TDM_INTERFACE_DISTRIBUTED_IMPLEMENTATION "distributed_implementation"
typedef struct TdmDistributedImplementation {
  size_t size;
  void* data;
  /* A bit for each TDM_OFFER_... that it wants: 1 << TDM_OFFER_RULE, and so on. */
  uint32_t offers;
  /* Negative if it does not fit. Otherwise its time, where 1 is that of the op itself on the shards. All ranks must
   * agree, so all see the shards of the mesh's first rank. Ops of equal types, attributes and shardings share one
   * answer. */
  TdmError* (*cost)(void* data, const TdmShardedOp* op, double* cost);
  /* Builds one rank's ops, and gives its shard of each result. NULL stands for `emit_same`. */
  TdmError* (*emit)(void* data, const TdmShardedOp* op, TdmValue** results);
} TdmDistributedImplementation;

#ifdef __cplusplus
}
#endif

#endif /* TANDEM_C_DISTRIBUTED_H_ */
