// Each element of a result is summed by one thread, in a fixed order. So the gradient takes two kernels: one whose
// blocks own queries, and one whose blocks own keys.
#include <algorithm>
#include <limits>
#include <numbers>

#include "ops/nn/cuda/attention_tiles.h"

namespace tandem::cuda {
namespace {

constexpr float kLog2E = std::numbers::log2e_v<float>;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
// The tiles of a pair.
constexpr int kFirst = 0;
constexpr int kSecond = 1;

constexpr int64_t BlocksOver(const AttentionArgs& args, const HeadsOf& owned) {
  return args.batch * owned.heads * CeilDiv(owned.length, kRowsOfBlock);
}

TANDEM_DEVICE float RowSum(float value) {
  return AlongRow(value, [](float a, float b) { return a + b; });
}

// The difference comes first, since a mask may be too large to take another factor.
TANDEM_DEVICE float ExpOfDifference(float a, float b) { return std::exp2((a - b) * kLog2E); }

TANDEM_DEVICE float WeightOf(float score, const QueryTotals& totals) {
  return totals.has_weights ? std::exp2(std::fma(score - totals.shift, kLog2E, -totals.log_sum)) : 0;
}

// Whether a query's weights count, given their sum.
TANDEM_DEVICE bool HasWeights(const AttentionArgs& args, float sum) { return !args.nan_to_zero || sum > 0; }

template <class T>
TANDEM_DEVICE float Masked(float score, const MaskOf& mask, int64_t sequence, int64_t head, int64_t query,
                           int64_t key) {
  const int64_t at =
      sequence * mask.strides[0] + head * mask.strides[1] + query * mask.strides[2] + key * mask.strides[3];
  const float term =
      mask.is_f32 ? static_cast<const float*>(mask.data)[at] : Widen(static_cast<const T*>(mask.data)[at]);
  return mask.hides && term == -kInfinity ? term : score + term;
}

// A block's queries, and their scores against one tile of keys after another.
template <class T, int kDim>
struct Queries {
  using Tile = Tiles<T, kDim>;

  // Late queries see the most keys, so they start first.
  TANDEM_DEVICE Queries(const AttentionArgs& given, int64_t item)
      : args(given),
        sequence(item / args.q.heads % args.batch),
        head(item % args.q.heads),
        first((CeilDiv(args.q.length, kRowsOfBlock) - 1 - item / args.q.heads / args.batch) * kRowsOfBlock),
        key_head(head / (args.q.heads / args.k.heads)),
        seen(args.causal ? Minimum(args.k.length, first + kRowsOfBlock) : args.k.length),
        rows(Of(args.q)) {}

  TANDEM_DEVICE Head<T> Of(const HeadsOf& tensor) const { return {tensor, sequence, head, first}; }

  // Where one of the thread's rows is in a tensor [batch, heads, queries], or -1 if it is padding.
  TANDEM_DEVICE int64_t Place(int half) const {
    const int64_t query = first + OwnRow(half);
    return query < args.q.length ? (sequence * args.q.heads + head) * args.q.length + query : -1;
  }

  // Fetches the keys and values from `key` on.
  TANDEM_DEVICE Sums<Tile::kRows> Scores(int64_t key) const {
    Tile::Fetch({args.k, sequence, key_head, key}, {args.v, sequence, key_head, key}, [] {});
    auto scores = Tile::Products(rows, kFirst);
    const auto count = [&](int half) {
      return AtMost(Tile::kRows, (args.causal ? Minimum(seen, first + OwnRow(half) + 1) : seen) - key);
    };
    const int counts[] = {count(0), count(1)};
    scores.ForEach(
        [&](int half, int column, float& score) { score = column < counts[half] ? score * args.scale : -kInfinity; });
    if (args.mask.data == nullptr) return scores;
    scores.ForEach([&](int half, int column, float& score) {
      const int64_t query = first + OwnRow(half);
      if (column >= counts[half] || query >= args.q.length) return;
      score = Masked<T>(score, args.mask, sequence, head, query, key + column);
    });
    return scores;
  }

  const AttentionArgs& args;
  int64_t sequence;
  int64_t head;
  int64_t first;
  int64_t key_head;
  int64_t seen;
  OwnRows<T, kDim> rows;
};

// The softmax of a thread's two rows, so far.
struct RunningSoftmax {
  // Turns scores into weights that are relative to the largest score, and sets `fades` to the factors that make the
  // earlier weights so.
  template <int kColumns>
  TANDEM_DEVICE void Weigh(Sums<kColumns>& scores) {
    float next[] = {shifts[0], shifts[1]};
    scores.ForEach([&](int half, int, float score) { next[half] = std::fmax(next[half], score); });
    TANDEM_UNROLL
    for (int half = 0; half < 2; ++half) {
      next[half] = AlongRow(next[half], [](float a, float b) { return std::fmax(a, b); });
      fades[half] = ExpOfDifference(shifts[half], next[half]);
      shifts[half] = next[half];
      parts[half] *= fades[half];
    }
    scores.ForEach([&](int half, int, float& score) {
      score = ExpOfDifference(score, shifts[half]);
      parts[half] += score;
    });
  }

  float shifts[2] = {std::numeric_limits<float>::lowest(), std::numeric_limits<float>::lowest()};
  // This thread's part of the weights' sums.
  float parts[2] = {};
  float fades[2] = {};
};

template <class T, int kDim>
struct AttentionKernel : AttentionArgs {
  using Tile = Tiles<T, kDim>;

  TANDEM_DEVICE void operator()() const {
    for (int64_t item = BlockIndex(); item < BlocksOver(*this, q); item += BlockCount()) {
      const Queries<T, kDim> queries(*this, item);
      RunningSoftmax softmax;
      Sums<kDim> sums;
      for (int64_t key = 0; key < queries.seen; key += Tile::kRows) {
        auto weights = queries.Scores(key);
        softmax.Weigh(weights);
        sums.ForEach([&](int half, int, float& sum) { sum *= softmax.fades[half]; });
        Tile::AddWeighted(weights, kSecond, sums);
      }
      const float totals[] = {RowSum(softmax.parts[0]), RowSum(softmax.parts[1])};
      sums.ForEach([&](int half, int, float& sum) { sum = HasWeights(*this, totals[half]) ? sum : 0; });
      const auto inverse = [&](int half) { return HasWeights(*this, totals[half]) ? 1 / totals[half] : 0; };
      sums.Write(queries.Of(out), inverse(0), inverse(1));
      TANDEM_UNROLL
      for (int half = 0; half < 2; ++half) {
        if (OwnColumn() != 0 || queries.Place(half) < 0) continue;
        WriteElement(softmax.shifts[half] + std::log(totals[half]), lse_dtype, lse, queries.Place(half));
      }
    }
  }
};

// Finds the queries' totals, and then their gradients.
template <class T, int kDim>
struct QueryGradKernel : AttentionGradArgs {
  using Tile = Tiles<T, kDim>;

  // Sweeps over the keys for the totals, of which `common` only if there is no result to take it from.
  TANDEM_DEVICE void Sweep(const Queries<T, kDim>& queries, const OwnRows<T, kDim>& slopes, QueryTotals* own) const {
    RunningSoftmax softmax;
    float common[2] = {};
    for (int64_t key = 0; key < queries.seen; key += Tile::kRows) {
      auto weights = queries.Scores(key);
      softmax.Weigh(weights);
      if (out.data != nullptr) continue;
      auto dweights = Tile::Products(slopes, kSecond);
      common[0] *= softmax.fades[0];
      common[1] *= softmax.fades[1];
      weights.ForEachWith(dweights, [&](int half, int, float weight, float dweight) {
        common[half] = std::fma(weight, dweight, common[half]);
      });
    }
    TANDEM_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float sum = RowSum(softmax.parts[half]);
      const float mean = RowSum(common[half]) / sum;
      own[half] = {softmax.shifts[half], std::log2(sum), HasWeights(*this, sum) ? mean : 0, HasWeights(*this, sum)};
    }
  }

  TANDEM_DEVICE void GuessCommonFromResult(const Queries<T, kDim>& queries, const OwnRows<T, kDim>& slopes,
                                           QueryTotals* own) const {
    const OwnRows<T, kDim> results(queries.Of(out));
    float parts[2] = {};
    TANDEM_UNROLL
    for (int i = 0; i < kDim / 4; ++i) {
      const Pack<T, 2> slope{{slopes.words[i]}};
      const Pack<T, 2> result{{results.words[i]}};
      parts[i % 2] = std::fma(slope[1], result[1], std::fma(slope[0], result[0], parts[i % 2]));
    }
    own[0].common = RowSum(parts[0]);
    own[1].common = RowSum(parts[1]);
  }

  TANDEM_DEVICE void FindTotals(const Queries<T, kDim>& queries, const OwnRows<T, kDim>& slopes,
                                QueryTotals* own) const {
    if (lse == nullptr || out.data == nullptr) Sweep(queries, slopes, own);
    if (out.data != nullptr) GuessCommonFromResult(queries, slopes, own);
    TANDEM_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int64_t place = queries.Place(half);
      if (place < 0) continue;
      if (lse != nullptr && out.data != nullptr) {
        own[half] = {ReadElement<float>(lse_dtype, lse, place), 0, own[half].common, true};
      }
      own[half].common -= LseGradient(place);
    }
  }

  TANDEM_DEVICE float LseGradient(int64_t place) const {
    return dlse == nullptr || place < 0 ? 0 : ReadElement<float>(lse_dtype, dlse, place);
  }

  // Sweeps over the keys for the gradients, and on the way replaces each `common` by its sum over the keys. Returns
  // whether that moved one of the thread's by so much that the gradients are off by more than their rounding.
  TANDEM_DEVICE bool FindGradients(const Queries<T, kDim>& queries, const OwnRows<T, kDim>& dresults, QueryTotals* own,
                                   Sums<kDim>& sums) const {
    float common[2] = {};
    float sizes[2] = {};
    for (int64_t key = 0; key < queries.seen; key += Tile::kRows) {
      auto scores = queries.Scores(key);
      auto slopes = Tile::Products(dresults, kSecond);
      slopes.ForEachWith(scores, [&](int half, int, float& slope, float score) {
        const float weight = WeightOf(score, own[half]);
        common[half] = std::fma(weight, slope, common[half]);
        slope = weight * (slope - own[half].common);
        sizes[half] += std::fabs(slope);
      });
      Tile::AddWeighted(slopes, kFirst, sums);
    }
    constexpr float kTolerance = std::is_same_v<T, Float16> ? 0x1p-10F : 0x1p-7F;
    bool is_off = false;
    TANDEM_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float precise = RowSum(common[half]) - LseGradient(queries.Place(half));
      is_off |= !(std::fabs(precise - own[half].common) <= kTolerance * RowSum(sizes[half]));
      own[half].common = precise;
    }
    return is_off;
  }

  TANDEM_DEVICE void operator()() const {
    for (int64_t item = BlockIndex(); item < BlocksOver(*this, q); item += BlockCount()) {
      const Queries<T, kDim> queries(*this, item);
      const OwnRows<T, kDim> dresults(queries.Of(dout));
      QueryTotals own[2] = {};
      FindTotals(queries, dresults, own);
      // The result has only 16 bits. Where one key has nearly all the weight, their rounding would swamp the gradient,
      // so such a block starts again.
      for (bool is_last = false;; is_last = true) {
        Sums<kDim> sums;
        const bool is_off = FindGradients(queries, dresults, own, sums);
        // The vote takes the tiles' shared memory.
        SyncBlock();
        if (!is_last && SumOverBlock(is_off ? 1.0F : 0.0F) > 0) continue;
        sums.Write(queries.Of(dq), scale, scale);
        break;
      }
      TANDEM_UNROLL
      for (int half = 0; half < 2; ++half) {
        if (OwnColumn() == 0 && queries.Place(half) >= 0) totals[queries.Place(half)] = own[half];
      }
    }
  }
};

// Its scores are transposed: a row is a key, and a column a query.
template <class T, int kDim>
struct KeyGradKernel : AttentionGradArgs {
  using Tile = Tiles<T, kDim>;
  static constexpr int kSharedBytes = Tile::kBytes + Tile::kRows * sizeof(QueryTotals);

  static TANDEM_DEVICE QueryTotals* TileTotals() {
    return SharedMemory<QueryTotals>() + Tile::kBytes / sizeof(QueryTotals);
  }

  // A query that is padding gets no weight.
  TANDEM_DEVICE void Fetch(int64_t sequence, int64_t head, int64_t query) const {
    const int64_t mine = query + ThreadIndex();
    QueryTotals fetched{};
    if (ThreadIndex() < Tile::kRows && mine < q.length) fetched = totals[(sequence * q.heads + head) * q.length + mine];
    Tile::Fetch({q, sequence, head, query}, {dout, sequence, head, query}, [&] {
      if (ThreadIndex() < Tile::kRows) TileTotals()[ThreadIndex()] = fetched;
    });
  }

  TANDEM_DEVICE void operator()() const {
    const int64_t group = q.heads / k.heads;
    for (int64_t item = BlockIndex(); item < BlocksOver(*this, k); item += BlockCount()) {
      const int64_t sequence = item / k.heads % batch;
      const int64_t key_head = item % k.heads;
      const int64_t first = item / k.heads / batch * kRowsOfBlock;
      const OwnRows<T, kDim> keys({k, sequence, key_head, first});
      const OwnRows<T, kDim> values({v, sequence, key_head, first});
      Sums<kDim> dkeys;
      Sums<kDim> dvalues;
      for (int64_t head = key_head * group; head < (key_head + 1) * group; ++head) {
        for (int64_t query = causal ? first : 0; query < q.length; query += Tile::kRows) {
          Fetch(sequence, head, query);
          const auto blind = [&](int half) { return causal ? AtMost(Tile::kRows, first + OwnRow(half) - query) : 0; };
          const int blinds[] = {blind(0), blind(1)};
          auto weights = Tile::Products(keys, kFirst);
          auto slopes = Tile::Products(values, kSecond);
          weights.ForEach([&](int, int, float& score) { score *= scale; });
          if (mask.data != nullptr) {
            weights.ForEach([&](int half, int column, float& score) {
              if (query + column >= q.length || first + OwnRow(half) >= k.length) return;
              score = Masked<T>(score, mask, sequence, head, query + column, first + OwnRow(half));
            });
          }
          weights.ForEachWith(slopes, [&](int half, int column, float& weight, float& slope) {
            const QueryTotals of_query = TileTotals()[column];
            weight = column < blinds[half] ? 0 : WeightOf(weight, of_query);
            slope = weight * (slope - of_query.common);
          });
          Tile::AddWeighted(weights, kSecond, dvalues);
          Tile::AddWeighted(slopes, kFirst, dkeys);
        }
      }
      dkeys.Write(Head<T>(dk, sequence, key_head, first), scale, scale);
      dvalues.Write(Head<T>(dv, sequence, key_head, first), 1, 1);
    }
  }
};

// Calls visit(a zero of the element type, the padded size of a head as a constant).
template <class Visitor>
void VisitVariant(const AttentionArgs& args, const Visitor& visit) {
  const auto with_dim = [&](auto zero) {
    if (std::max(args.q.dim, args.v.dim) <= 64) return visit(zero, std::integral_constant<int, 64>());
    visit(zero, std::integral_constant<int, AttentionArgs::kMaxDim>());
  };
  args.dtype == DType::kF16 ? with_dim(Float16{}) : with_dim(BFloat16{});
}

}  // namespace

void Enqueue(const StreamContext& stream, const AttentionArgs& args) {
  VisitVariant(args, [&](auto zero, auto dim) {
    using Body = AttentionKernel<decltype(zero), decltype(dim)::value>;
    Start<kAttentionThreads>(stream, {BlocksOver(args, args.q), kAttentionThreads, Body::Tile::kBytes}, Body{args});
  });
}

void Enqueue(const StreamContext& stream, const AttentionGradArgs& args) {
  VisitVariant(args, [&](auto zero, auto dim) {
    using ByQuery = QueryGradKernel<decltype(zero), decltype(dim)::value>;
    using ByKey = KeyGradKernel<decltype(zero), decltype(dim)::value>;
    Start<kAttentionThreads>(stream, {BlocksOver(args, args.q), kAttentionThreads, ByQuery::Tile::kBytes},
                             ByQuery{args});
    Start<kAttentionThreads>(stream, {BlocksOver(args, args.k), kAttentionThreads, ByKey::kSharedBytes}, ByKey{args});
  });
}

}  // namespace tandem::cuda
