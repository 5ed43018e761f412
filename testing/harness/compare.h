// Comparing what the two sides fetched.
#ifndef TESTING_HARNESS_COMPARE_H_
#define TESTING_HARNESS_COMPARE_H_

#include <optional>
#include <string>
#include <vector>

#include "testing/harness/options.h"
#include "testing/harness/records.h"

namespace tandem::harness {

struct Mismatch {
  std::string tensor;
  // The worst element with both values, or how the types or the lists of outputs differ.
  std::string description;
};

// Compares one rank's outputs of one step after another, and keeps count.
class Comparer {
 public:
  explicit Comparer(Tolerance tolerance) : tolerance_(tolerance) {}

  // The first mismatch. Names and types are compared before any values.
  std::optional<Mismatch> Compare(const std::vector<Shard>& off, const std::vector<Shard>& on);

  int64_t elements() const { return elements_; }
  bool bit_exact() const { return bit_exact_; }
  double largest_difference() const { return largest_difference_; }

 private:
  std::optional<std::string> CompareValues(const Tensor& off, const Tensor& on);

  Tolerance tolerance_;
  int64_t elements_ = 0;
  bool bit_exact_ = true;
  double largest_difference_ = 0;
};

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_COMPARE_H_
