// layer_norm and rms_norm, and their gradients.
#include "ops/nn/cuda/row_tile.h"

namespace tandem::cuda {
namespace {

// Maps a row's elements to a mean of 0, if asked, and a mean square of 1.
template <class C>
struct Standardizer {
  template <class Tile>
  TANDEM_DEVICE Standardizer(const Tile& x, bool centered, C epsilon)
      : mean(centered ? x.Mean([&](int k, int i) { return x[k][i]; }) : 0) {
    const C square = x.Mean([&](int k, int i) { return (x[k][i] - mean) * (x[k][i] - mean); });
    scale = 1 / std::sqrt(square + epsilon);
  }

  TANDEM_DEVICE C operator()(C element) const { return (element - mean) * scale; }

  C mean;
  C scale;
};

template <class T>
struct NormKernel : NormArgs {
  using C = Wide<T>;

  TANDEM_DEVICE void operator()() const {
    const bool centered = bias != nullptr;
    for (int64_t row = BlockIndex(); row < rows.count; row += BlockCount()) {
      const RowTile<T, kPacks> tile(static_cast<const T*>(x) + row * rows.length, rows.length);
      const Standardizer<C> unit(tile, centered, static_cast<C>(epsilon));
      tile.ForEachPack([&](int k, int at, int count) {
        const Pack<T> gains = Load(static_cast<const T*>(gain) + at, count);
        const Pack<T> biases = centered ? Load(static_cast<const T*>(bias) + at, count) : Pack<T>();
        Pack<T> pack;
        TANDEM_UNROLL
        for (int i = 0; i < kPack<T>; ++i) {
          pack.Set(i, std::fma(unit(tile[k][i]), gains[i], centered ? biases[i] : -C{0}));
        }
        Store(pack, static_cast<T*>(y) + row * rows.length + at, count);
      });
    }
  }
};

template <class T>
struct NormGradKernel : NormGradArgs {
  using C = Wide<T>;
  using Tile = RowTile<T, kPacks>;
  using Sums = Numbers<C, kPack<T>>;

  TANDEM_DEVICE void DoRow(int64_t row, const Tile& gains, Sums* dgain, Sums* dbias) const {
    const bool centered = dbias_parts != nullptr;
    const Tile given(static_cast<const T*>(x) + row * rows.length, rows.length);
    const Tile slopes(static_cast<const T*>(dy) + row * rows.length, rows.length);
    const Standardizer<C> unit(given, centered, static_cast<C>(epsilon));
    const auto dunit = [&](int k, int i) { return gains[k][i] * slopes[k][i]; };
    const C mean = centered ? given.Mean(dunit) : 0;
    const C along = given.Mean([&](int k, int i) { return unit(given[k][i]) * dunit(k, i); });
    given.Write(static_cast<T*>(dx) + row * rows.length, [&](int k, int i) {
      const C element = unit(given[k][i]);
      dgain[k][i] = std::fma(element, slopes[k][i], dgain[k][i]);
      dbias[k][i] += slopes[k][i];
      return unit.scale * std::fma(-element, along, dunit(k, i) - mean);
    });
  }

  TANDEM_DEVICE void operator()() const {
    const Tile gains(static_cast<const T*>(gain), rows.length);
    for (int64_t part = BlockIndex(); part < parts; part += BlockCount()) {
      Sums dgain[kPacks];
      Sums dbias[kPacks];
      for (int64_t row = part; row < rows.count; row += parts) DoRow(row, gains, dgain, dbias);
      gains.ForEachPack([&](int k, int at, int count) {
        Store(Packed<C>(dgain[k]), static_cast<C*>(dgain_parts) + part * rows.length + at, count);
        if (dbias_parts == nullptr) return;
        Store(Packed<C>(dbias[k]), static_cast<C*>(dbias_parts) + part * rows.length + at, count);
      });
    }
  }
};

}  // namespace

void Enqueue(const StreamContext& stream, const NormArgs& args) {
  VisitFloat(args.rows.dtype, [&](auto zero) {
    StartOnRows(stream, Overwriting(args.rows.GridWith(NormArgs::kPacks)), NormKernel<decltype(zero)>{args});
  });
}

void Enqueue(const StreamContext& stream, const NormGradArgs& args) {
  Grid grid = Overwriting(args.rows.GridWith(NormGradArgs::kPacks));
  grid.blocks = args.parts;
  VisitFloat(args.rows.dtype, [&](auto zero) { StartOnRows(stream, grid, NormGradKernel<decltype(zero)>{args}); });
}

}  // namespace tandem::cuda
