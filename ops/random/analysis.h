// What the random kernels of all devices read from an op.
#ifndef OPS_RANDOM_ANALYSIS_H_
#define OPS_RANDOM_ANALYSIS_H_

#include "ops/common/row_walk.h"
#include "tandem/ir.h"

namespace tandem {

// An element is `offset` + `spread` * its random number.
struct Distribution {
  double offset;
  double spread;
};
// These check the attributes that they read.
Distribution UniformAttributes(Op op);
Distribution NormalAttributes(Op op);

// An element is dropped if its random number is below `rate`, and is otherwise multiplied by `factor`.
struct DropoutRate {
  float rate;
  double factor;
};
DropoutRate DropoutAttributes(Op op);

// No element of a random_uniform exceeds this, so that none rounds up to `high`.
double UniformCeiling(Op op);

// Which numbers of its sequence the result, which may be a shard, takes.
struct SequencePlace {
  // Over the whole tensor, and over the shard.
  RowWalk walk;
  int64_t first;
};
SequencePlace PlaceInSequence(Op op);

}  // namespace tandem

#endif  // OPS_RANDOM_ANALYSIS_H_
