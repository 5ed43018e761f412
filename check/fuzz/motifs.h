// Runs of a few ops, of the kinds that passes look for, and of the kinds that only look like them.
#ifndef CHECK_FUZZ_MOTIFS_H_
#define CHECK_FUZZ_MOTIFS_H_

#include <vector>

#include "check/fuzz/dice.h"
#include "tandem/sharding.h"

namespace tandem::harness::fuzz {

// Builds at the main program's cursor. Values stay of the order of 1, so that a fault is not lost in overflow.
class Motifs {
 public:
  // Without `trains`, constants take the place of weights.
  Motifs(Dice& dice, Module module, Mesh mesh, bool trains);

  // From 0 to count - 1.
  int Draw(size_t count, Dice::Place place = Dice::Place::current()) { return dice_.Draw(count, place); }
  bool OneIn(size_t count, Dice::Place place = Dice::Place::current()) { return Draw(count, place) == 0; }
  template <class T>
  T Pick(const std::vector<T>& choices, Dice::Place place = Dice::Place::current()) {
    return choices[Draw(choices.size(), place)];
  }
  // Often one that does not divide evenly, or that leaves a shard empty.
  int64_t Length() { return Pick<int64_t>({1, 2, 3, 4, 4, 5, 6, 8}); }

  // A value of the type of `x`, which is floating-point.
  Value Alike(Value x);
  // A value of any shape but a scalar's. `x` is no scalar.
  Value Any(Value x);
  // A product with a weight, and perhaps a bias and an activation.
  Value Linear(Value x, int64_t outputs);
  // It may be one that is in use already. `split` is the dimension to shard over tp, if any.
  Value Weight(const Shape& shape, DType dtype, int split = -1);
  // Gives the value a sharding drawn at random.
  void Annotate(Value x);
  // Lets later motifs use the value.
  void Remember(Value x) { values_.push_back(x); }

  const Values& values() const { return values_; }

 private:
  Program main() const { return module_.main(); }
  Value Other(Value x);
  Value Unary(Value x);
  Value Binary(Value x);
  Value Redundant(Value x);
  Value Normalise(Value x);
  Value Rearrange(Value x);
  Value Reduce(Value x);
  Value FeedForward(Value x);
  Value Attend(Value x);
  Value Shard(Value x, int axis, const std::string& mesh_axis) const;

  Dice& dice_;
  Module module_;
  Mesh mesh_;
  bool trains_;
  Values values_;
  Values weights_;
};

}  // namespace tandem::harness::fuzz

#endif  // CHECK_FUZZ_MOTIFS_H_
