#include "ops/indexing/kernels.h"

#include <algorithm>
#include <cmath>
#include <type_traits>
#include <utility>

#include "ops/common/tasks.h"
#include "ops/indexing/analysis.h"

namespace tandem {
namespace {

// Floats are added and multiplied as doubles, and integers so that they wrap round.
template <class T>
using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;

// Neighbouring lines [first, last) of one outer index, which a thread walks together.
struct Bundle {
  static constexpr int64_t kWidth = 256;

  int64_t outer;
  int64_t first;
  int64_t last;
  int thread;
};

void ForEachBundle(const Launch& launch, const Lines& lines, const std::function<void(const Bundle&)>& body) {
  const int64_t bundles = DivideRoundingUp(lines.inner, Bundle::kWidth);
  const int64_t per_task = ItemsPerTask(lines.length * std::min(lines.inner, Bundle::kWidth));
  ParallelRanges(launch, lines.outer * bundles, per_task, [&](int64_t begin, int64_t end, int thread) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t first = item % bundles * Bundle::kWidth;
      body({item / bundles, first, std::min(lines.inner, first + Bundle::kWidth), thread});
    }
  });
}

// Pairs the elements of operand 1 with those of operand 0 that they point to.
class Indices {
 public:
  explicit Indices(Op op)
      : lines_(LinesOf(op, 1)), bound_(LinesOf(op, 0).length), is_wide_(op.operand(1).dtype() == DType::kI64) {}

  // Checks them all, and then calls visit(position among the indices, position in operand 0), in order along a line.
  template <class Visit>
  void ForEach(const Launch& launch, const Visit& visit) const {
    Check(launch);
    const auto walk = [&](const Bundle& bundle) {
      for (int64_t row = bundle.outer * lines_.length; row < (bundle.outer + 1) * lines_.length; ++row) {
        for (int64_t line = bundle.first; line < bundle.last; ++line) {
          const int64_t position = row * lines_.inner + line;
          visit(position, (bundle.outer * bound_ + At(launch, position)) * lines_.inner + line);
        }
      }
    };
    ForEachBundle(launch, lines_, std::cref(walk));
  }

 private:
  int64_t At(const Launch& launch, int64_t position) const {
    return is_wide_ ? launch.operand<int64_t>(1)[position] : launch.operand<int32_t>(1)[position];
  }

  void Check(const Launch& launch) const {
    for (int64_t position = 0; position < lines_.outer * lines_.length * lines_.inner; ++position) {
      const int64_t index = At(launch, position);
      Require(index >= 0 && index < bound_, "the index ", index, " at position ", position,
              " is outside the range [0, ", bound_, ")");
    }
  }

  Lines lines_;
  int64_t bound_;
  bool is_wide_;
};

template <class Bits>
Kernel GatherBits(const Indices& indices) {
  return [indices](const Launch& launch) {
    indices.ForEach(launch,
                    [&](int64_t to, int64_t from) { launch.result<Bits>()[to] = launch.operand<Bits>(0)[from]; });
  };
}

template <class T>
void Update(ScatterReduction reduction, void* elements, int64_t to, const void* updates, int64_t from) {
  T& element = static_cast<T*>(elements)[to];
  const T update = static_cast<const T*>(updates)[from];
  if (reduction == ScatterReduction::kSum) {
    element = static_cast<T>(static_cast<Wide<T>>(element) + static_cast<Wide<T>>(update));
  } else if (reduction == ScatterReduction::kMul) {
    const Wide<T> product = static_cast<Wide<T>>(element) * static_cast<Wide<T>>(update);
    element = static_cast<T>(product);
  } else if (reduction == ScatterReduction::kReplace || std::isnan(static_cast<double>(update)) ||
             (reduction == ScatterReduction::kMax ? element < update : update < element)) {
    element = update;
  }
}

template <class T>
void AddUp(const Launch& launch, const Lines& lines, bool reverse, const Bundle& bundle) {
  Wide<T> totals[Bundle::kWidth];
  std::fill_n(totals, bundle.last - bundle.first, 0);
  for (int64_t step = 0; step < lines.length; ++step) {
    const int64_t row = (bundle.outer * lines.length + (reverse ? lines.length - 1 - step : step)) * lines.inner;
    for (int64_t line = bundle.first; line < bundle.last; ++line) {
      Wide<T>& total = totals[line - bundle.first];
      total += static_cast<Wide<T>>(launch.operand<T>(0)[row + line]);
      launch.result<T>()[row + line] = static_cast<T>(total);
    }
  }
}

// A number that orders elements as arg_sort does.
template <class T>
uint64_t SortKey(const void* elements, int64_t position) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  const T element = static_cast<const T*>(elements)[position];
  if constexpr (std::is_integral_v<T>) {
    return static_cast<uint64_t>(element) ^ (std::is_signed_v<T> ? kSign : 0);
  } else {
    // The sum turns a negative zero into a positive one.
    const double number = static_cast<double>(element) + 0.0;
    const auto bits = internal::BitCast<uint64_t>(number);
    return std::isnan(number) ? UINT64_MAX : (number < 0 ? ~bits : bits | kSign);
  }
}

}  // namespace

Kernel GatherKernel(const KernelSetup& setup) {
  const Indices indices(setup.op());
  const int64_t size = SizeOf(setup.op().result().dtype());
  if (size == 1) return GatherBits<uint8_t>(indices);
  if (size == 2) return GatherBits<uint16_t>(indices);
  return size == 4 ? GatherBits<uint32_t>(indices) : GatherBits<uint64_t>(indices);
}

Kernel ScatterKernel(const KernelSetup& setup) {
  const Type type = setup.op().result().type();
  const auto update = VisitDType(type.dtype, [](auto zero) { return &Update<decltype(zero)>; });
  setup.MayOverwrite(0, 0);
  return [update, indices = Indices(setup.op()), reduction = ScatterReductionOf(setup.op()),
          bytes = type.bytes()](const Launch& launch) {
    if (bytes > 0 && launch.result() != launch.operand(0)) std::memcpy(launch.result(), launch.operand(0), bytes);
    indices.ForEach(launch,
                    [&](int64_t from, int64_t to) { update(reduction, launch.result(), to, launch.operand(2), from); });
  };
}

Kernel CumSumKernel(const KernelSetup& setup) {
  const auto add_up = VisitDType(setup.op().result().dtype(), [](auto zero) { return &AddUp<decltype(zero)>; });
  setup.MayOverwrite(0, 0);
  return [add_up, lines = LinesOf(setup.op(), 0), reverse = setup.op().get("reverse", false)](const Launch& launch) {
    const auto walk = [&](const Bundle& bundle) { add_up(launch, lines, reverse, bundle); };
    ForEachBundle(launch, lines, std::cref(walk));
  };
}

Kernel ArgSortKernel(const KernelSetup& setup) {
  using Entry = std::pair<uint64_t, int64_t>;
  const Lines lines = LinesOf(setup.op(), 0);
  const auto key = VisitDType(setup.op().operand(0).dtype(), [](auto zero) { return &SortKey<decltype(zero)>; });
  const uint64_t flip = setup.op().get("descending", false) ? UINT64_MAX : 0;
  setup.set_workspace_bytes(setup.thread_count() * lines.length * sizeof(Entry));
  return [=](const Launch& launch) {
    const auto sort = [&](const Bundle& bundle) {
      Entry* entries = launch.workspace<Entry>() + bundle.thread * lines.length;
      for (int64_t line = bundle.first; line < bundle.last; ++line) {
        const int64_t start = bundle.outer * lines.length * lines.inner + line;
        for (int64_t i = 0; i < lines.length; ++i)
          entries[i] = {key(launch.operand(0), start + i * lines.inner) ^ flip, i};
        std::sort(entries, entries + lines.length);
        for (int64_t i = 0; i < lines.length; ++i)
          launch.result<int64_t>()[start + i * lines.inner] = entries[i].second;
      }
    };
    ForEachBundle(launch, lines, std::cref(sort));
  };
}

}  // namespace tandem
