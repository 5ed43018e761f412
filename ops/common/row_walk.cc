#include "ops/common/row_walk.h"

namespace tandem {

RowWalk::RowWalk(const Shape& shape, const std::vector<Shape>& strides) : elements_(ElementCount(shape)) {
  for (size_t axis = shape.size(); elements_ > 0 && axis-- > 0;) {
    if (shape[axis] == 1) continue;
    Dimension dimension{shape[axis], {}};
    bool merges = !dimensions_.empty();
    for (size_t tensor = 0; tensor < strides.size(); ++tensor) {
      dimension.strides[tensor] = strides[tensor][axis];
      merges = merges && strides[tensor][axis] == dimensions_.back().strides[tensor] * dimensions_.back().size;
    }
    if (merges) {
      dimensions_.back().size *= dimension.size;
    } else {
      dimensions_.push_back(dimension);
    }
  }
  if (dimensions_.empty()) dimensions_.push_back({elements_, {1, 1, 1, 1}});
}

RowWalk::Offsets RowWalk::Seek(int64_t element, Index& index) const {
  Offsets offsets{};
  for (size_t i = 0; i < dimensions_.size(); ++i) {
    index[i] = 0;
    if (element == 0) continue;
    Move(dimensions_[i], element % dimensions_[i].size, index[i], offsets);
    element /= dimensions_[i].size;
  }
  return offsets;
}

}  // namespace tandem
