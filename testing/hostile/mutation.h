// Seeded damage to files. Most of it keeps the outer syntax whole, so that it reaches the code behind that.
#ifndef TESTING_HOSTILE_MUTATION_H_
#define TESTING_HOSTILE_MUTATION_H_

#include <cstdint>
#include <functional>
#include <iterator>
#include <random>
#include <string>
#include <vector>

namespace tandem::hostile {

// Only the engine is used, as the standard distributions differ between libraries.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  size_t Below(size_t count) { return engine_() % count; }
  bool OneIn(size_t count) { return Below(count) == 0; }
  template <class Items>
  const auto& Pick(const Items& items) {
    return items[Below(std::size(items))];
  }

 private:
  std::mt19937_64 engine_;
};

// Gives a damaged copy of its input.
using Mutator = std::function<std::string(const std::string& input, Random& random)>;

// Changes, drops, repeats or cuts off bytes, or overwrites a little-endian integer with a borderline one.
std::string MutateBytes(std::string bytes, Random& random);

// Replaces numbers by borderline ones, and tokens by those that stand in like places in the samples. Also drops,
// repeats and borrows tokens and lines. For any text of words, numbers, quoted strings and punctuation.
Mutator TextMutator(const std::vector<std::string>& samples);

// Changes, drops, repeats and borrows fields by reflection. A loaded library must define the protobuf message `type`.
Mutator MessageMutator(const std::string& type, const std::vector<std::string>& samples);

}  // namespace tandem::hostile

#endif  // TESTING_HOSTILE_MUTATION_H_
