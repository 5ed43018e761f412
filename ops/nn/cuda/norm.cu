// layer_norm and rms_norm, and their gradients, alone or fused.
#include "ops/nn/cuda/norm.h"
#include "ops/nn/cuda/row_tile.h"

namespace tandem::cuda {
namespace {

// A row, spread over the registers of a block's threads in the compute type C. It starts as zeros.
template <class C, int kPacks>
class WideRow {
 public:
  static constexpr int N = NormPack(sizeof(C) == 8 ? DType::kF64 : DType::kF32);

  TANDEM_DEVICE explicit WideRow(int64_t length) : length_(static_cast<int>(length)) {}

  // Of this thread's elements.
  TANDEM_DEVICE C& operator[](int i) { return packs_[i / N][i % N]; }
  TANDEM_DEVICE C operator[](int i) const { return packs_[i / N][i % N]; }

  // Sets each element to combine(itself, its like in the tensor's row). All of a thread's loads are under way at once.
  template <class Combine>
  TANDEM_DEVICE void CombineWith(Typed<const void> tensor, int64_t row, Combine combine) {
    VisitStored<C>(tensor.dtype, [&](auto zero) {
      using T = decltype(zero);
      const T* first = static_cast<const T*>(tensor.data) + row * length_;
      Pack<T, N> loaded[kPacks];
      ForEachPack([&](int k) { loaded[k] = Load<T, N>(first + Offset(k), Count(k)); });
      TANDEM_UNROLL
      for (int i = 0; i < kPacks * N; ++i) (*this)[i] = combine((*this)[i], loaded[i / N][i % N]);
    });
  }
  TANDEM_DEVICE void Read(Typed<const void> tensor, int64_t row) {
    CombineWith(tensor, row, [](C, C given) { return given; });
  }
  TANDEM_DEVICE void Add(Typed<const void> tensor, int64_t row) {
    CombineWith(tensor, row, [](C own, C given) { return own + given; });
  }

  TANDEM_DEVICE void RoundTo(DType dtype) {
    VisitStored<C>(dtype, [&](auto zero) {
      TANDEM_UNROLL
      for (int i = 0; i < kPacks * N; ++i) (*this)[i] = Widen(Narrow<decltype(zero)>((*this)[i]));
    });
  }

  // Does nothing if the tensor is absent.
  TANDEM_DEVICE void Write(Typed<void> tensor, int64_t row) const {
    if (tensor.data == nullptr) return;
    ForEachPack([&](int k) { StoreAs<C>(packs_[k], tensor.dtype, tensor.data, row * length_ + Offset(k), Count(k)); });
  }

  // Calls visit(i) for each of this thread's elements that lies within the row.
  template <class Visit>
  TANDEM_DEVICE void ForEach(Visit visit) const {
    ForEachPack([&](int k) {
      TANDEM_UNROLL
      for (int i = 0; i < N; ++i) {
        if (i < Count(k)) visit(k * N + i);
      }
    });
  }

  // Of term(i), over the whole row. Every thread of the block must call it.
  template <class Term>
  TANDEM_DEVICE C Mean(Term term) const {
    C sum = 0;
    ForEach([&](int i) { sum += term(i); });
    return SumOverBlock(sum) / static_cast<C>(length_);
  }

  // Gives the row a mean of 0, if asked, and a mean square of 1. Returns the factor that did so.
  TANDEM_DEVICE C Standardize(bool centered, C epsilon) {
    WideRow& x = *this;
    const C mean = centered ? Mean([&](int i) { return x[i]; }) : 0;
    const C scale = 1 / std::sqrt(Mean([&](int i) { return (x[i] - mean) * (x[i] - mean); }) + epsilon);
    ForEach([&](int i) { x[i] = (x[i] - mean) * scale; });
    return scale;
  }

 private:
  static TANDEM_DEVICE int Offset(int k) { return (k * ThreadCount() + ThreadIndex()) * N; }
  TANDEM_DEVICE int Count(int k) const { return AtMost(N, length_ - Offset(k)); }

  template <class Visit>
  TANDEM_DEVICE void ForEachPack(Visit visit) const {
    TANDEM_UNROLL
    for (int k = 0; k < kPacks; ++k) {
      if (Offset(k) < length_) visit(k);
    }
  }

  int length_;
  Numbers<C, N> packs_[kPacks];
};

template <class C>
struct NormKernel : NormArgs {
  TANDEM_DEVICE void operator()() const {
    for (int64_t row = BlockIndex(); row < rows.count; row += BlockCount()) {
      WideRow<C, kPacks> numbers(rows.length);
      numbers.Read(x, row);
      if (addend.data != nullptr) {
        numbers.Add(addend, row);
        numbers.RoundTo(rows.dtype);
        numbers.Write({rows.dtype, sum}, row);
      }
      numbers.Standardize(bias != nullptr, static_cast<C>(epsilon));
      numbers.CombineWith({rows.dtype, gain}, 0, [](C unit, C factor) { return unit * factor; });
      if (bias != nullptr) numbers.Add({rows.dtype, bias}, 0);
      numbers.RoundTo(rows.dtype);
      TANDEM_UNROLL
      for (const Typed<void>& copy : y) numbers.Write(copy, row);
    }
  }
};

template <class C>
struct NormGradKernel : NormGradArgs {
  using Row = WideRow<C, kPacks>;

  TANDEM_DEVICE void DoRow(int64_t row, const Row& gains, Row& dgain, Row& dbias) const {
    const bool centered = dbias_parts != nullptr;
    Row unit(rows.length);
    Row slopes(rows.length);
    unit.Read(x, row);
    slopes.Read(dy, row);
    const C scale = unit.Standardize(centered, static_cast<C>(epsilon));
    slopes.ForEach([&](int i) {
      dgain[i] = std::fma(unit[i], slopes[i], dgain[i]);
      dbias[i] += slopes[i];
      slopes[i] *= gains[i];
    });
    const C mean = centered ? slopes.Mean([&](int i) { return slopes[i]; }) : 0;
    const C along = slopes.Mean([&](int i) { return unit[i] * slopes[i]; });
    slopes.ForEach([&](int i) { slopes[i] = scale * std::fma(-unit[i], along, slopes[i] - mean); });
    slopes.RoundTo(rows.dtype);
    if (addend.data != nullptr) {
      slopes.Add(addend, row);
      slopes.RoundTo(rows.dtype);
    }
    TANDEM_UNROLL
    for (const Typed<void>& copy : dx) slopes.Write(copy, row);
  }

  TANDEM_DEVICE void operator()() const {
    constexpr DType kWide = sizeof(C) == 8 ? DType::kF64 : DType::kF32;
    Row gains(rows.length);
    gains.Read({rows.dtype, gain}, 0);
    for (int64_t part = BlockIndex(); part < parts; part += BlockCount()) {
      Row dgain(rows.length);
      Row dbias(rows.length);
      for (int64_t row = part; row < rows.count; row += parts) DoRow(row, gains, dgain, dbias);
      dgain.Write({kWide, dgain_parts}, part);
      dbias.Write({kWide, dbias_parts}, part);
    }
  }
};

}  // namespace

void Enqueue(const StreamContext& stream, const NormArgs& args) {
  const Grid grid = Overwriting(args.rows.GridWith(NormArgs::kPacks * NormPack(args.rows.dtype)));
  if (args.rows.dtype == DType::kF64) return StartOnRows(stream, grid, NormKernel<double>{args});
  StartOnRows(stream, grid, NormKernel<float>{args});
}

void Enqueue(const StreamContext& stream, const NormGradArgs& args) {
  Grid grid = Overwriting(args.rows.GridWith(NormGradArgs::kPacks * NormPack(args.rows.dtype)));
  grid.blocks = args.parts;
  if (args.rows.dtype == DType::kF64) return StartOnRows(stream, grid, NormGradKernel<double>{args});
  StartOnRows(stream, grid, NormGradKernel<float>{args});
}

}  // namespace tandem::cuda
