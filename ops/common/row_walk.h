// Walking several strided tensors of one shape together, a row at a time.
#ifndef OPS_COMMON_ROW_WALK_H_
#define OPS_COMMON_ROW_WALK_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "tandem/type.h"

namespace tandem {

// Drops dimensions of size 1 and merges those that every tensor crosses evenly, so rows are as long as they can be.
class RowWalk {
 public:
  static constexpr int kMaxTensors = 4;
  // A number of elements for each tensor.
  using Offsets = std::array<int64_t, kMaxTensors>;
  struct Dimension {
    int64_t size;
    Offsets strides;
  };

  // `strides` has an entry for each tensor.
  RowWalk(const Shape& shape, const std::vector<Shape>& strides);

  int64_t elements() const { return elements_; }
  // From the row outwards. There is at least one.
  const std::vector<Dimension>& dimensions() const { return dimensions_; }
  // A tensor's stride along a row.
  int64_t step(int tensor) const { return dimensions_[0].strides[tensor]; }

  // Calls body(offsets, count) for each piece of a row among the elements `begin` to `end` - 1, in row-major order.
  // The range must not be empty.
  template <class Body>
  void ForEachRun(int64_t begin, int64_t end, const Body& body) const {
    const Dimension& row = dimensions_[0];
    Index index;
    Offsets offsets = Seek(begin, index);
    while (true) {
      const int64_t count = std::min(row.size - index[0], end - begin);
      body(offsets, count);
      begin += count;
      if (begin == end) return;
      if (index[0] != 0) Move(row, -index[0], index[0], offsets);
      size_t i = 1;
      for (; index[i] == dimensions_[i].size - 1; ++i) Move(dimensions_[i], -index[i], index[i], offsets);
      Move(dimensions_[i], 1, index[i], offsets);
    }
  }

 private:
  using Index = std::array<int64_t, TDM_MAX_RANK>;

  static void Move(const Dimension& dimension, int64_t distance, int64_t& index, Offsets& offsets) {
    index += distance;
    for (int tensor = 0; tensor < kMaxTensors; ++tensor) offsets[tensor] += distance * dimension.strides[tensor];
  }
  Offsets Seek(int64_t element, Index& index) const;

  int64_t elements_;
  std::vector<Dimension> dimensions_;
};

}  // namespace tandem

#endif  // OPS_COMMON_ROW_WALK_H_
