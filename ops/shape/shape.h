// The parts of the plugin of ops that move elements without changing them.
#ifndef OPS_SHAPE_SHAPE_H_
#define OPS_SHAPE_SHAPE_H_

#include "ops/shape/analysis.h"
#include "tandem/op_definition.h"
#include "tandem/sharding_rule.h"

namespace tandem {

struct ShapeOp {
  const char* name;
  const char* summary;
  Types (*types)(Op);
  Values (*gradient)(const GradientRequest&);
  ShardingRule (*sharding)(Op);
};

void AddShapeOp(Registrar& registrar, const ShapeOp& op);

// reshape, squeeze and unsqueeze, which keep the order of the elements.
void AddReshapes(Registrar& registrar);
// slice, pad, split and concat, which cut and join along one axis.
void AddPieces(Registrar& registrar);

}  // namespace tandem

#endif  // OPS_SHAPE_SHAPE_H_
