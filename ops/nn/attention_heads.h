// Attention and its gradient on the calling thread, for the query heads that share one head of keys and values.
// Only the scores of one block of queries exist at a time, and few of those of keys that a query cannot see.
#ifndef OPS_NN_ATTENTION_HEADS_H_
#define OPS_NN_ATTENTION_HEADS_H_

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/matmul/gemm.h"
#include "ops/nn/analysis.h"
#include "ops/nn/row_loops.h"

namespace tandem {

// Neighbouring heads of one sequence, each a matrix with a row for each position.
template <class T>
struct Heads {
  gemm::Matrix<T> first;
  int64_t head_stride;

  gemm::Matrix<T> operator[](int64_t head) const {
    return {first.data + head * head_stride, first.row_stride, first.column_stride};
  }
};

template <class T>
class AttentionHeads {
 public:
  using Input = gemm::Matrix<const T>;
  using Output = gemm::Matrix<T>;

  explicit AttentionHeads(const AttentionSizes& sizes)
      : sizes_(sizes),
        scale_(static_cast<T>(sizes.scale())),
        pending_scale_(sizes.masked ? 1 : scale_),
        block_(std::min(kBlock, sizes.queries)),
        score_stride_(gemm::RoundUp(sizes.keys, gemm::kColumnMultiple)),
        loops_(&RowLoops<T>::Get()) {
    const int64_t dim = gemm::RoundUp(std::max(sizes.key_dim, sizes.value_dim), gemm::kColumnMultiple);
    slot_ = std::max(score_stride_, block_) * std::max(dim, block_);
    slot_ = gemm::RoundUp(slot_, gemm::kColumnMultiple);
  }

  int64_t forward_scratch() const { return 3 * slot_; }
  int64_t backward_scratch() const { return 6 * slot_; }

  // `lse` is [group, queries]. `mask` is read only if there is one.
  void Forward(Heads<const T> q, Input k, Input v, Heads<const T> mask, Heads<T> out, T* lse, T* scratch) const {
    const auto keys = Gemm::Pack(k.Transposed(), sizes_.key_dim, sizes_.keys, scratch);
    const auto values = Gemm::Pack(v, sizes_.keys, sizes_.value_dim, scratch + slot_);
    const Output weights{scratch + 2 * slot_, score_stride_};
    ForEachBlock([&](int64_t head, int64_t first, int64_t rows, int64_t seen) {
      Score(q[head], keys, mask[head], first, rows, seen, weights);
      for (int64_t i = 0; i < rows; ++i) {
        const int64_t width = Width(first + i, seen);
        lse[head * sizes_.queries + first + i] = Weigh(width, weights.From(i).data);
        std::fill(weights.From(i, width).data, weights.From(i, seen).data, T{0});
      }
      Gemm::MultiplyPacked({rows, sizes_.value_dim, seen}, weights, values, out[head].From(first), false,
                           IfCausal(Triangle::kLowerLeft, first));
    });
  }

  struct Gradients {
    Heads<T> q;
    Output k;
    Output v;
  };

  // `dlse` may be null.
  void Backward(Heads<const T> q, Input k, Input v, Heads<const T> mask, const T* lse, Heads<const T> dout,
                const T* dlse, const Gradients& gradients, T* scratch) const {
    const auto keys = Gemm::Pack(k.Transposed(), sizes_.key_dim, sizes_.keys, scratch);
    const auto key_rows = Gemm::Pack(k, sizes_.keys, sizes_.key_dim, scratch + slot_);
    const auto values = Gemm::Pack(v.Transposed(), sizes_.value_dim, sizes_.keys, scratch + 2 * slot_);
    const Output weights{scratch + 3 * slot_, score_stride_};
    const Output dscores{scratch + 4 * slot_, score_stride_};
    T* spare = scratch + 5 * slot_;
    for (int64_t key = 0; key < sizes_.keys; ++key) {
      std::fill_n(gradients.k.From(key).data, sizes_.key_dim, T{0});
      std::fill_n(gradients.v.From(key).data, sizes_.value_dim, T{0});
    }
    ForEachBlock([&](int64_t head, int64_t first, int64_t rows, int64_t seen) {
      Score(q[head], keys, mask[head], first, rows, seen, weights);
      Gemm::MultiplyPacked({rows, seen, sizes_.value_dim}, dout[head].From(first), values, dscores, false,
                           IfCausal(Triangle::kLowerResult, first));
      for (int64_t i = 0; i < rows; ++i) {
        const int64_t query = head * sizes_.queries + first + i;
        const int64_t width = Width(first + i, seen);
        T* row = weights.From(i).data;
        T* drow = dscores.From(i).data;
        const T own_dlse = dlse == nullptr ? 0 : dlse[query];
        if (sizes_.weights_follow_from_lse()) {
          loops_->softmax_grad_from_lse(width, scale_, lse[query], own_dlse, row, drow);
        } else {
          Weigh(width, row);
          loops_->softmax_grad(width, row, drow, own_dlse, scale_, drow);
        }
        std::fill(row + width, row + seen, T{0});
        std::fill(drow + width, drow + seen, T{0});
      }
      Gemm::MultiplyPacked({rows, sizes_.key_dim, seen}, dscores, key_rows, gradients.q[head].From(first), false,
                           IfCausal(Triangle::kLowerLeft, first));
      const Triangle later_queries = IfCausal(Triangle::kUpperLeft, -first);
      Gemm::MultiplyPacked({seen, sizes_.key_dim, rows}, dscores.Transposed(),
                           Gemm::Pack(q[head].From(first), rows, sizes_.key_dim, spare), gradients.k, true,
                           later_queries);
      Gemm::MultiplyPacked({seen, sizes_.value_dim, rows}, weights.Transposed(),
                           Gemm::Pack(dout[head].From(first), rows, sizes_.value_dim, spare), gradients.v, true,
                           later_queries);
    });
  }

 private:
  using Gemm = gemm::Kernels<T>;
  using Triangle = gemm::Triangle;
  static constexpr int64_t kBlock = 8 * gemm::kRowMultiple;

  Triangle IfCausal(Triangle::Kind kind, int64_t offset) const {
    return {sizes_.causal ? kind : Triangle::kNone, offset};
  }

  // How many of a query's scores are worked on: those that it sees, rounded up to whole vectors.
  int64_t Width(int64_t query, int64_t seen) const {
    return sizes_.causal ? std::min(seen, gemm::RoundUp(query + 1, gemm::kColumnMultiple / 2)) : seen;
  }

  // Calls body(head, first query, number of queries, number of keys that the last of them sees).
  template <class Body>
  void ForEachBlock(const Body& body) const {
    for (int64_t head = 0; head < sizes_.group; ++head) {
      for (int64_t first = 0; first < sizes_.queries; first += block_) {
        const int64_t rows = std::min(block_, sizes_.queries - first);
        body(head, first, rows, sizes_.causal ? std::min(sizes_.keys, first + rows) : sizes_.keys);
      }
    }
  }

  // Turns a row of scores into weights, and gives their log-sum-exp.
  T Weigh(int64_t seen, T* row) const {
    const T lse = loops_->softmax(seen, row, pending_scale_, row);
    if (sizes_.nan_to_zero && !std::isfinite(lse)) std::fill_n(row, seen, T{0});
    return lse;
  }

  // With minus infinity for the keys within its Width that a query does not see.
  void Score(Input q, gemm::Packed<T> keys, Input mask, int64_t first, int64_t rows, int64_t seen,
             Output scores) const {
    Gemm::MultiplyPacked({rows, seen, sizes_.key_dim}, q.From(first), keys, scores, false,
                         IfCausal(Triangle::kLowerResult, first));
    for (int64_t i = 0; sizes_.masked && i < rows; ++i) {
      const int64_t width = Width(first + i, seen);
      const T* mask_row = mask.From(first + i).data;
      T* row = scores.From(i).data;
      for (int64_t key = 0; sizes_.mask_hides && key < width; ++key) {
        if (mask_row[key] == -std::numeric_limits<T>::infinity()) row[key] = 0;
      }
      loops_->scale_and_add(width, scale_, mask_row, row);
    }
    for (int64_t i = 0; sizes_.causal && i < rows && first + i < seen; ++i) {
      std::fill(scores.From(i, first + i + 1).data, scores.From(i, Width(first + i, seen)).data,
                -std::numeric_limits<T>::infinity());
    }
  }

  AttentionSizes sizes_;
  T scale_;
  // What the results of Score are still to be multiplied by.
  T pending_scale_;
  int64_t block_;
  int64_t score_stride_;
  // Enough elements for any one packed operand or block of scores.
  int64_t slot_;
  const RowLoops<T>* loops_;
};

}  // namespace tandem

#endif  // OPS_NN_ATTENTION_HEADS_H_
