#include "ops/cuda/check_ids.h"
#include "ops/cuda/packs.h"
#include "ops/indexing/cuda/lines.h"

namespace tandem::cuda {
namespace {

template <class Bits>
struct GatherKernel : GatherArgs {
  TANDEM_DEVICE void operator()() const {
    CheckIds(indices);
    for (int64_t item = FirstItem(); item < lines.elements(); item += ItemStride()) {
      const int64_t place = indices.Place(item);
      const int64_t at =
          (item / (lines.length * lines.inner) * indices.size + place) * lines.inner + item % lines.inner;
      static_cast<Bits*>(y)[item] = place < 0 ? 0 : static_cast<const Bits*>(x)[at];
    }
  }
};

// The thread of an element's first entry applies all its updates, in order.
template <class C>
struct ScatterKernel : ScatterArgs {
  TANDEM_DEVICE C Updated(C element, C update) const {
    if (reduction == ScatterReduction::kSum) return Plus(element, update);
    if (reduction == ScatterReduction::kMul) return Times(element, update);
    if (reduction == ScatterReduction::kMax) return Maximum(element, update);
    return reduction == ScatterReduction::kMin ? Minimum(element, update) : update;
  }

  TANDEM_DEVICE void operator()() const {
    const Lines y_lines{lines.outer, y_length, lines.inner};
    for (int64_t item = FirstItem(); item < lines.elements(); item += ItemStride()) {
      const int64_t line = item / lines.length;
      const uint64_t place = entries[item].key;
      if (place == kNoPlace || (item > line * lines.length && entries[item - 1].key == place)) continue;
      const int64_t at = y_lines.At(line, static_cast<int64_t>(place));
      for (int64_t next = item; next < (line + 1) * lines.length && entries[next].key == place; ++next) {
        const C update = ReadElement<C>(dtype, updates, lines.At(line, entries[next].index));
        WriteElement(Updated(ReadElement<C>(dtype, y, at), update), dtype, y, at);
      }
    }
  }
};

// A thread for each line, so that totals round as on the CPU.
template <class C>
struct CumSumKernel : CumSumArgs {
  TANDEM_DEVICE void operator()() const {
    using Total = std::conditional_t<std::is_integral_v<C>, C, double>;
    for (int64_t line = FirstItem(); line < lines.count(); line += ItemStride()) {
      Total total = 0;
      int64_t at = lines.At(line, reverse ? lines.length - 1 : 0);
      for (int64_t done = 0; done < lines.length; ++done, at += reverse ? -lines.inner : lines.inner) {
        total = Plus<Total>(total, ReadElement<C>(dtype, x, at));
        WriteElement(static_cast<C>(total), dtype, y, at);
      }
    }
  }
};

struct OrderKernel : OrderArgs {
  TANDEM_DEVICE void operator()() const {
    for (int64_t item = FirstItem(); item < lines.elements(); item += ItemStride()) {
      order[lines.At(item / lines.length, item % lines.length)] = entries[item].index;
    }
  }
};

}  // namespace

void Enqueue(const StreamContext& stream, const GatherArgs& args) {
  VisitBits(args.dtype,
            [&](auto zero) { Start(stream, GridOver(args.lines.elements()), GatherKernel<decltype(zero)>{args}); });
}

void Enqueue(const StreamContext& stream, const ScatterArgs& args) {
  VisitWide(args.dtype, [&](auto zero) {
    Start(stream, Overwriting(GridOver(args.lines.elements())), ScatterKernel<decltype(zero)>{args});
  });
}

void Enqueue(const StreamContext& stream, const CumSumArgs& args) {
  VisitWide(args.dtype, [&](auto zero) {
    Start(stream, Overwriting(GridOver(args.lines.count())), CumSumKernel<decltype(zero)>{args});
  });
}

void Enqueue(const StreamContext& stream, const OrderArgs& args) {
  Start(stream, GridOver(args.lines.elements()), OrderKernel{args});
}

}  // namespace tandem::cuda
