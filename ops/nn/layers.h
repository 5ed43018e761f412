// What the files of this plugin share.
#ifndef OPS_NN_LAYERS_H_
#define OPS_NN_LAYERS_H_

#include "ops/common/checks.h"
#include "ops/common/tasks.h"
#include "ops/nn/analysis.h"
#include "ops/nn/composite.h"
#include "ops/nn/row_loops.h"
#include "tandem/ops/nn.h"
#include "tandem/ops/reduce.h"
#include "tandem/ops/shape.h"

namespace tandem {

void AddAttentionOps(Registrar& registrar);
void AddFusedLayerOps(Registrar& registrar);
void AddLookupOps(Registrar& registrar);
void AddNormOps(Registrar& registrar);
void AddRotaryOp(Registrar& registrar);
void AddSoftmaxOps(Registrar& registrar);

// The shape without its last axis, which there must be.
Shape RowShape(Value x);

// Throws unless `value`, which the message calls `role`, can turn out to have this type.
void RequireType(const char* role, Value value, const Type& type);

// Gives `wanted`, the type of something that goes with a tensor of the type `own`. It must be `own`, or else f32 beside
// a type of 16 bits. The message calls it `role`.
DType SameOrWider(const char* role, DType wanted, DType own);

// The factors of `x`, whose last axis is of the kind `last`, and whose other axes are of the kind `others`.
ShardingRule::TensorFactors AddRowFactors(ShardingRule& rule, Value x, FactorKind last,
                                          FactorKind others = FactorKind::kPassThrough);

// A tensor as rows along its last axis.
struct Rows {
  explicit Rows(Value x) : count(ElementCount(RowShape(x))), length(x.dim(-1)) {}

  // Calls body(row, its first element's position) for each row, on the device's threads.
  template <class Body>
  void ForEach(const Launch& launch, const Body& body) const {
    ParallelRanges(launch, count, ItemsPerTask(length), [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row) body(row, row * length);
    });
  }

  int64_t count;
  int64_t length;
};

}  // namespace tandem

#endif  // OPS_NN_LAYERS_H_
