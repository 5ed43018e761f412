#include "ops/experts/experts.h"

#include <algorithm>

#include "tandem/sharding.h"

namespace tandem::experts {

Shape RequireFits(const char* role, Value value, const Type& wanted) {
  Require(Compatible(value.type(), wanted), role, " must be ", wanted, ", not ", value.type());
  Shape shape = value.shape();
  for (int i = 0; i < value.rank(); ++i) shape[i] = std::max(shape[i], wanted.shape[i]);
  return shape;
}

int64_t GroupsOf(Op op) {
  const auto groups = op.get<int64_t>("groups", 1);
  Require(groups >= 1, "'groups' must be at least 1, not ", groups);
  return groups;
}

int64_t CapacityOf(Op op, Value choices) {
  const auto capacity = op.get<int64_t>("capacity", ElementsPerRow(choices));
  Require(capacity >= 0 || !op.has("capacity"), "'capacity' must be at least 0, not ", capacity);
  return capacity;
}

int64_t ElementsPerRow(Value x) {
  const Shape shape = x.shape();
  return ElementCount(Shape(shape.begin() + 1, shape.end()));
}

Value ShardedLike(Value gradient, Value value) {
  if (value.has("shard") && value.get<Sharding>("shard").partial.empty() && !gradient.has("shard")) {
    gradient.set("shard", value.attr("shard"));
  }
  return gradient;
}

}  // namespace tandem::experts

TANDEM_PLUGIN(registrar) {
  tandem::experts::AddRoutingOps(registrar);
  tandem::experts::AddDispatchOps(registrar);
  tandem::experts::AddGroupedMatMulOps(registrar);
}
