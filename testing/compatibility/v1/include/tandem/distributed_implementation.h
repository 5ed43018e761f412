// Registering a way to run an op on shards. Most ops need none, only a sharding rule.
// docs/writing-a-distributed-implementation.md walks through one.
#ifndef TANDEM_DISTRIBUTED_IMPLEMENTATION_H_
#define TANDEM_DISTRIBUTED_IMPLEMENTATION_H_

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tandem/c/distributed.h"
#include "tandem/plugin.h"
#include "tandem/sharding.h"

namespace tandem {

// One rank's part of an operand or result. See TdmShard.
struct Shard {
  Sharding sharding;
  Type type;
  Shape offsets;
  Value value;
};

// See TdmShardedOp.
class ShardedOp {
 public:
  explicit ShardedOp(const TdmShardedOp* raw) : raw_(raw) {}

  Op op() const { return Op(raw_->op); }
  Shard operand(int index) const { return At(raw_->operands, index, op().operand_count()); }
  Shard result(int index = 0) const { return At(raw_->results, index, op().result_count()); }

  // The rest is for `emit` alone.
  Program program() const { return Program(Emitting().program); }
  // The group of the ranks that differ from this one only along `axes`.
  int RingId(const AxisNames& axes) const {
    int32_t ring_id = 0;
    int32_t position = 0;
    ThrowIfError(Emitting().find_group(raw_, Attr(axes).c(), &ring_id, &position));
    return ring_id;
  }
  // This rank's position in that group.
  int Position(const AxisNames& axes) const {
    int32_t position = 0;
    ThrowIfError(Emitting().find_group(raw_, Attr(axes).c(), nullptr, &position));
    return position;
  }
  // Builds the op itself on the shards, with `overrides` in place of its own attributes.
  Values EmitSame(Attrs overrides = {}) const {
    std::vector<TdmValue*> results(op().result_count());
    ThrowIfError(Emitting().emit_same(raw_, Attr(std::move(overrides)).c(), results.data()));
    return {results.begin(), results.end()};
  }

 private:
  Shard At(const TdmShard* shards, int index, int count) const {
    Require(index >= 0 && index < count, op().name(), " has no operand or result ", index);
    const TdmShard& shard = shards[index];
    return {Sharding::FromAttr(Attr::FromC(shard.sharding)), Type::FromC(shard.type),
            Shape(shard.offsets, shard.offsets + shard.type.rank), Value(shard.value)};
  }
  const TdmShardedOp& Emitting() const {
    Require(raw_->program != nullptr, "no rank is known while an implementation is being chosen");
    return *raw_;
  }

  const TdmShardedOp* raw_;
};

// See TDM_OFFER_RULE and its kin.
enum class Offer : int32_t {
  kRule = TDM_OFFER_RULE,
  kSplitWhole = TDM_OFFER_SPLIT_WHOLE,
  kReduceWhole = TDM_OFFER_REDUCE_WHOLE,
  kPartial = TDM_OFFER_PARTIAL,
};

// See TdmDistributedImplementation.
struct DistributedImplementation {
  // The `impl_type`: an op's name, "elementwise" or "default".
  std::string type;
  std::string name;
  // Nothing if it does not fit.
  std::function<std::optional<double>(const ShardedOp&)> cost;
  // By default, EmitSame.
  std::function<Values(const ShardedOp&)> emit = nullptr;
  std::vector<Offer> offers = {Offer::kRule};
};

inline void AddDistributedImplementation(Registrar& registrar, DistributedImplementation definition) {
  DistributedImplementation* kept = registrar.Keep(std::move(definition));
  TdmDistributedImplementation entry{TDM_END_OF(TdmDistributedImplementation, emit), kept, 0, nullptr, nullptr};
  for (const Offer offer : kept->offers) entry.offers |= 1U << static_cast<int>(offer);
  entry.cost = [](void* data, const TdmShardedOp* op, double* cost) {
    return CatchErrors(
        [&] { *cost = static_cast<DistributedImplementation*>(data)->cost(ShardedOp(op)).value_or(-1); });
  };
  if (kept->emit) {
    entry.emit = [](void* data, const TdmShardedOp* op, TdmValue** results) {
      return CatchErrors([&] {
        const Values values = static_cast<DistributedImplementation*>(data)->emit(ShardedOp(op));
        const int count = Op(op->op).result_count();
        Require(static_cast<int>(values.size()) == count, "it gave ", values.size(), " values for ", count, " results");
        for (int i = 0; i < count; ++i) results[i] = values[i].c();
      });
    };
  }
  registrar.Add(TDM_INTERFACE_DISTRIBUTED_IMPLEMENTATION, kept->type + ":" + kept->name, entry);
}

}  // namespace tandem

#endif  // TANDEM_DISTRIBUTED_IMPLEMENTATION_H_
