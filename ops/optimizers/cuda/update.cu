#include <algorithm>

#include "ops/cuda/packs.h"
#include "ops/optimizers/cuda/update.h"

namespace tandem::cuda {
namespace {

// Enough that working out AdamW's corrections costs a thread little.
constexpr int kPacksPerThread = 8;

TANDEM_DEVICE_CALL double Unbiasing(double beta, int64_t step) { return 1 - std::pow(beta, static_cast<double>(step)); }

// Each rule updates one element's weight and states, with the roundings of the CPU's vector loops.
template <class C>
struct SgdRule {
  TANDEM_DEVICE SgdRule(const SgdOptions& options, bool has_momentum, int64_t step)
      : lr(options.lr),
        decay(options.weight_decay),
        momentum(options.momentum),
        taken(1 - options.dampening),
        nesterov(options.nesterov),
        carries(has_momentum && step > 1) {}

  TANDEM_DEVICE void operator()(C gradient, C& weight, C& velocity, C& /*unused*/) const {
    gradient = std::fma(decay, weight, gradient);
    velocity = carries ? std::fma(momentum, velocity, taken * gradient) : gradient;
    weight = std::fma(-lr, nesterov ? std::fma(momentum, velocity, gradient) : velocity, weight);
  }

  C lr, decay, momentum, taken;
  bool nesterov, carries;
};

template <class C>
struct AdamWRule {
  TANDEM_DEVICE AdamWRule(const AdamWOptions& options, int64_t step)
      : kept(1 - options.lr * options.weight_decay),
        mean_rate(1 - options.beta1),
        beta2(options.beta2),
        square_rate(1 - options.beta2),
        eps(options.eps),
        step_size(options.lr / Unbiasing(options.beta1, step)),
        correction(1 / std::sqrt(Unbiasing(options.beta2, step))) {}

  TANDEM_DEVICE void operator()(C gradient, C& weight, C& mean, C& square) const {
    mean = std::fma(mean_rate, gradient - mean, mean);
    square = std::fma(square_rate * gradient, gradient, beta2 * square);
    weight = std::fma(-step_size, mean / std::fma(std::sqrt(square), correction, eps), kept * weight);
  }

  C kept, mean_rate, beta2, square_rate, eps, step_size, correction;
};

// A block takes a chunk of one tensor at a time.
template <class T>
struct UpdateKernel : UpdateArgs {
  static constexpr int N = kPack<T>;
  static constexpr int kChunk = kBlockThreads * kPacksPerThread * N;

  template <class Rule>
  TANDEM_DEVICE void UpdatePack(const Rule& rule, const UpdatedTensor& tensor, int64_t at) const {
    const int length = AtMost(N, tensor.elements - at);
    const Pack<T> gradient = Load(static_cast<const T*>(tensor.gradient) + at, length);
    Pack<T> now[3];
    TANDEM_UNROLL
    for (int k = 0; k < 3; ++k) {
      if (k <= states) now[k] = Load(static_cast<const T*>(tensor.now[k]) + at, length);
    }
    Numbers<Wide<T>, N> next[] = {Unpack(now[0]), Unpack(now[1]), Unpack(now[2])};
    TANDEM_UNROLL
    for (int i = 0; i < N; ++i) rule(gradient[i], next[0][i], next[1][i], next[2][i]);
    TANDEM_UNROLL
    for (int k = 0; k < 3; ++k) {
      if (k <= states) Store(Packed<T>(next[k]), static_cast<T*>(tensor.next[k]) + at, length);
    }
  }

  template <class Rule>
  TANDEM_DEVICE void Update(const Rule& rule) const {
    int which = 0;
    for (int64_t chunk = BlockIndex(); chunk < first_chunks[count]; chunk += BlockCount()) {
      while (chunk >= first_chunks[which + 1]) ++which;
      const int64_t first = (chunk - first_chunks[which]) * kChunk;
      const int64_t end = Minimum(first + kChunk, tensors[which].elements);
      for (int64_t at = first + ThreadIndex() * N; at < end; at += kBlockThreads * N)
        UpdatePack(rule, tensors[which], at);
    }
  }

  TANDEM_DEVICE void operator()() const {
    const int64_t number = states == 0 ? 1 : *step;
    if (number < 1) {
      if (FirstItem() == 0 && Claim(&fault->claimed)) DescribeBadInput(fault, label, complaint, number);
    } else if (states == 2) {
      Update(AdamWRule<Wide<T>>(adamw, number));
    } else {
      Update(SgdRule<Wide<T>>(sgd, states == 1, number));
    }
  }

  DeviceFault* fault;
  const char* label;
  const char* complaint;
  int64_t first_chunks[kMaxTensors + 1];
};

}  // namespace

void Enqueue(const StreamContext& stream, const UpdateArgs& args) {
  VisitFloat(args.dtype, [&](auto zero) {
    using Body = UpdateKernel<decltype(zero)>;
    Body body{args, stream.device->fault, stream.label, "the step counts from 1, but is {}", {}};
    for (int i = 0; i < args.count; ++i) {
      body.first_chunks[i + 1] = body.first_chunks[i] + CeilDiv(args.tensors[i].elements, Body::kChunk);
    }
    // The step is checked even if there are no elements.
    Start(stream, Overwriting({std::max<int64_t>(body.first_chunks[args.count], 1)}), body);
  });
}

}  // namespace tandem::cuda
