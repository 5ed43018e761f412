// Copying elements between layouts, and the kernels that do nothing else.
#ifndef OPS_COMMON_COPY_H_
#define OPS_COMMON_COPY_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "ops/common/row_walk.h"
#include "tandem/kernel.h"

namespace tandem {

// to[i * to_step] = from[i * from_step], for elements of `size` bytes.
void CopyRun(int64_t size, int64_t count, const void* from, int64_t from_step, void* to, int64_t to_step);

// Where a block's elements lie in a buffer, in elements.
struct Layout {
  int64_t offset = 0;
  Shape strides;
};

// Copies a block of one shape between two buffers that do not overlap.
class BlockCopy {
 public:
  BlockCopy(const Type& block, const Layout& from, const Layout& to);

  void operator()(const Launch& launch, const void* from, void* to) const;

 private:
  struct Piece {
    RowWalk walk;
    int64_t from_offset;
    int64_t to_offset;
    // In a transposition, each element of the walk stands for this short stretch of a row. Otherwise its size is 1.
    RowWalk::Dimension strip = {1, {}};
  };

  int64_t size_;
  std::vector<Piece> pieces_;
};

// A bool, an integer or a float, converted as by a cast, in the low bytes.
uint64_t ElementBits(const Attr& value, DType dtype);

// Sets a block to one number, which is converted to the element type as by a cast.
class BlockFill {
 public:
  // `value` is a bool, an integer or a float.
  BlockFill(const Type& block, const Attr& value, const Layout& to);

  void operator()(const Launch& launch, void* to) const { copy_(launch, &element_, to); }

 private:
  BlockCopy copy_;
  uint64_t element_;
};

// Throws unless `value`, the attribute called `name`, suits BlockFill.
void RequireNumber(const char* name, const Attr& value);

bool IsDense(const Shape& shape, const Shape& strides);

// The kernel of an op whose result 0 is `value` everywhere. `Fill` is a device's counterpart of BlockFill.
template <class Fill = BlockFill>
Kernel FillKernel(const KernelSetup& setup, const Attr& value) {
  const Type type = setup.op().result().type();
  return [fill = Fill(type, value, {0, DenseStrides(type.shape)})](const Launch& launch) {
    fill(launch, launch.result());
  };
}

// The kernel of an op each of whose results is a view of operand 0, with one of these layouts.
template <class Copy = BlockCopy>
Kernel ViewKernel(const KernelSetup& setup, const std::vector<Layout>& views) {
  std::vector<Copy> copies;
  for (int i = 0; i < std::ssize(views); ++i) {
    const Type type = setup.op().result(i).type();
    const Layout& view = views[i];
    setup.IsView(i, 0, type.elements() == 0 ? 0 : view.offset,
                 IsDense(type.shape, view.strides) ? Shape() : view.strides);
    copies.emplace_back(type, view, Layout{0, DenseStrides(type.shape)});
  }
  return [copies = std::move(copies)](const Launch& launch) {
    for (int i = 0; i < std::ssize(copies); ++i) copies[i](launch, launch.operand(0), launch.result(i));
  };
}

}  // namespace tandem

#endif  // OPS_COMMON_COPY_H_
