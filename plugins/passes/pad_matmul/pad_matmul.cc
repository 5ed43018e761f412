// Pads the operands of a product with zeros until every matrix's rows are a multiple of 16 bytes long, as a GPU's fast
// kernels need. Variables keep their shapes, so checkpoints do too.
//
//                                                %1 = pad(%w) {axis = 1, after = 47}
//   %y = matmul(%x, %w) : bf16[8192,50257]  =>   %2 = matmul(%x, %1) : bf16[8192,50304]
//                                                %y = slice(%2) {axis = 1, start = 0, stop = 50257}
#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "tandem/ops/shape.h"
#include "tandem/pass.h"

namespace tandem {
namespace {

// One of a product's three sizes, M, N and K. It may span several dimensions, of which the last gets the padding.
struct Extent {
  int64_t size;
  // Whether it runs along the rows of some matrix.
  bool is_width;
  // That last dimension's axis in each operand and in the result, or -1 where it has none.
  int operand_axes[2];
  int result_axis;
};

std::vector<Extent> ExtentsOf(Op product) {
  const Shape a = product.operand(0).shape();
  const Shape b = product.operand(1).shape();
  const int batch = product.get<int>("batch_dims", 0);
  const int k = product.get<int>("contract_dims", 1);
  const int m = static_cast<int>(a.size()) - batch - k;
  const int n = static_cast<int>(b.size()) - batch - k;
  const bool transpose_a = product.get<bool>("transpose_a", false);
  const bool transpose_b = product.get<bool>("transpose_b", false);
  const int m_end = batch + m + (transpose_a ? k : 0);
  const int n_end = batch + n + (transpose_b ? 0 : k);
  const int k_ends[] = {batch + k + (transpose_a ? 0 : m), batch + k + (transpose_b ? n : 0)};
  const auto size = [](const Shape& shape, int end, int count) {
    return ElementCount(Shape(shape.begin() + end - count, shape.begin() + end));
  };
  return {{size(a, m_end, m), transpose_a, {m_end - 1, -1}, batch + m - 1},
          {size(b, n_end, n), true, {-1, n_end - 1}, batch + m + n - 1},
          {size(a, k_ends[0], k), !transpose_a || transpose_b, {k_ends[0] - 1, k_ends[1] - 1}, -1}};
}

// A long dimension goes on to a whole line of the cache, which costs it little.
int64_t PaddedLength(int64_t length, DType dtype) {
  const int64_t multiple = (length < 1024 ? 16 : 128) / SizeOf(dtype);
  return (length + multiple - 1) / multiple * multiple;
}

class Padder {
 public:
  explicit Padder(int64_t min_size) : min_size_(min_size) {}

  void Visit(Op product) {
    if (!IsKnown(product.operand(0).shape()) || !IsKnown(product.operand(1).shape())) return;
    const std::vector<Extent> odd = OddExtents(product);
    if (odd.empty()) return;
    const InsertBefore cursor(product);
    Values operands = product.operands();
    for (const Extent& extent : odd) {
      for (int i = 0; i < 2; ++i) {
        if (extent.operand_axes[i] >= 0) operands[i] = Padded(operands[i], extent.operand_axes[i]);
      }
    }
    Value result = product.program().Create("matmul", operands, product.attrs()).result();
    for (const Extent& extent : odd) {
      const int axis = extent.result_axis;
      if (axis >= 0) result = Slice(result, axis, 0, product.result().dim(axis));
    }
    product.ReplaceWith({result});
  }

 private:
  // Those that need padding. A copy pays only if the product uses each copied element many times.
  std::vector<Extent> OddExtents(Op product) const {
    const std::vector<Extent> all = ExtentsOf(product);
    std::vector<Extent> odd;
    for (int i = 0; i < 3; ++i) {
      const bool is_odd =
          all[i].is_width && all[i].size > 1 && all[i].size * SizeOf(product.result().dtype()) % 16 != 0;
      if (is_odd && std::min(all[(i + 1) % 3].size, all[(i + 2) % 3].size) >= min_size_) odd.push_back(all[i]);
    }
    return odd;
  }

  // The forward and backward products share one padded copy.
  Value Padded(Value x, int axis) {
    Value& padded = padded_[{x.name(), axis}];
    if (!padded) padded = Pad(x, axis, 0, PaddedLength(x.dim(axis), x.dtype()) - x.dim(axis));
    return padded;
  }

  int64_t min_size_;
  // By the value's name and the axis.
  std::map<std::pair<std::string, int>, Value> padded_;
};

void PadProducts(const PassRun& run) {
  Padder padder(run.option<int64_t>("min_size"));
  for (const Op op : run.module().main().ops()) {
    if (op.is("matmul")) padder.Visit(op);
  }
}

void CheckOptions(const PassRequest& request) {
  const auto min_size = request.option<int64_t>("min_size");
  Require(min_size > 0, "min_size must be positive, not ", min_size);
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(
      registrar,
      {.name = "pad_matmul",
       .summary = "Pads products with zeros until their rows are aligned to 16 bytes.",
       .numerics = tandem::Numerics::kReassociates,
       .options = {{"min_size", 128, "A size is padded only if the product's other two are at least this."}},
       .recommended_for = {"cuda"},
       .check = tandem::CheckOptions},
      tandem::PadProducts);
}
