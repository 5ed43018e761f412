// Seeded inputs for a model file that is given none.
#ifndef CHECK_MODEL_DRAWN_FEEDS_H_
#define CHECK_MODEL_DRAWN_FEEDS_H_

#include <functional>
#include <random>

#include "check/model/options.h"

namespace tandem::harness {

// What a program demands of the elements of one input.
struct InputUse {
  // If this is positive, the elements are ids below it.
  int64_t id_count = 0;
  // Whether a root, a logarithm or a division needs them to be positive.
  bool is_positive = false;
};
InputUse UseOf(Value input);

// Whether the elements of that operand are among those of the op's results.
bool PassesOn(Op op, int operand);

// The value of a constant whose elements are all the same number, also behind casts and broadcasts.
std::optional<double> ScalarConstant(Value value);

// The sizes that `--dim` gives, by name.
Attrs GivenDims(const RunOptions& options);
// The two sizes for other symbolic dimensions. One is for an input's first dimension, which the ranks share out.
Shape DefaultDims(const Job& job);

// SplitMix64's finaliser, which turns any number into one that looks random.
inline uint64_t MixBits(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// Draws evenly from [low, high), in a way that does not depend on the standard library. Integers are rounded toward 0.
Tensor DrawTensor(std::mt19937_64& random, const Type& type, double low, double high);

// Gives feeds that are valid for what the main program does with them. Ids lie within the smallest table that they
// index. Other integers and bools are masks, whose rows are ones and then zeros. Floats are in [-1, 1), or positive
// where a root, a logarithm or a division needs that.
std::function<Attrs(int64_t step)> DrawnFeeds(const Job& job, int rank, const Module& module);

}  // namespace tandem::harness

#endif  // CHECK_MODEL_DRAWN_FEEDS_H_
