#include "plugins/models/experts.h"

#include <algorithm>
#include <cmath>

#include "tandem/ops/experts.h"
#include "tandem/ops/indexing.h"
#include "tandem/ops/reduce.h"

namespace tandem::zoo {

Experts::Experts(const Attrs& options, const Network& network)
    : network_(network),
      count_(options.get<int64_t>("experts") == 0 ? 0 : CountOption(options, "experts")),
      top_k_(CountOption(options, "top_k", count_ == 1 ? 1 : 2)),
      balance_weight_(options.get<double>("balance_loss")) {
  Require(top_k_ <= count_ || options.get<int64_t>("top_k") == 0, "the option 'top_k' is ", top_k_, ", but there are ",
          count_, " 'experts'; give at least as many");
  Require(balance_weight_ >= 0 && std::isfinite(balance_weight_),
          "the option 'balance_loss' must be finite and at least 0, not ", balance_weight_);
}

Value Experts::FeedForward(const std::string& name, Value x, int64_t hidden, const Initializer& initializer) {
  const int64_t width = x.dim(2);
  const Value router = network_.Weight(name + ".router.weight", {count_, width}, initializer);
  const Value logits = MatMul(x, router, {.transpose_b = true});
  const Value probabilities = Softmax(logits);
  // The logits choose, since probabilities that round to one number would tie.
  const auto [scores, choices] = TopK(logits, top_k_);
  // A single weight that was scaled to a sum of 1 would give the router no gradient.
  const Value weights = top_k_ == 1 ? GatherAlong(probabilities, choices, -1) : Softmax(scores);
  if (balance_weight_ > 0) AddImbalance(probabilities, choices);

  // Each rank along `ep` holds one group. If the experts do not part evenly, each is a group, and ranks hold several.
  const int64_t ranks = network_.axis_size("ep");
  const int64_t groups = count_ % ranks == 0 ? ranks : count_;
  // A token chooses an expert at most once, so this is the most that a group can get, and no token is dropped.
  const int64_t capacity = x.dim(1) * std::min(top_k_, count_ / groups);
  const Routing routing = Route(choices, count_, groups, capacity);
  const Value counts = AtExperts(routing.counts);
  const auto linear = [&](const char* part, Value rows, Dim outputs, Dim inputs) {
    const Value w =
        network_.Weight(Str(name, ".experts.", part, ".weight"), {{count_, "ep"}, outputs, inputs}, initializer);
    return GroupedMatMul(rows, w, counts, /*transpose_b=*/true);
  };
  const Value rows = AtExperts(Dispatch(x, routing));
  const Value gate = Silu(linear("gate_proj", rows, Tp(hidden), width));
  const Value up = linear("up_proj", rows, Tp(hidden), width);
  return Combine(AtExperts(linear("down_proj", gate * up, width, Tp(hidden))), routing, weights);
}

// The imbalance of Switch Transformers is 1 if the experts are chosen equally often. It is taken for each sequence, so
// that no rank or micro-batch waits for another's counts.
void Experts::AddImbalance(Value probabilities, Value choices) {
  const Value shares = Mean(OneHot(choices, count_, probabilities.dtype()), {1, 2});
  const Value imbalance = Sum(shares * Mean(probabilities, {1}), {1}) * static_cast<double>(count_);
  imbalance_ = layers_++ == 0 ? imbalance : imbalance_ + imbalance;
}

Value Experts::BalanceLoss() const {
  if (layers_ == 0) return {};
  return (Mean(imbalance_) * (balance_weight_ / static_cast<double>(layers_))).Named("balance_loss");
}

Value Experts::AtExperts(Value x) const {
  if (!network_.has_axis("ep")) return x;
  std::vector<std::string> axes = {"dp", "ep"};
  axes.resize(x.rank(), "_");
  return network_.Shard(x, axes);
}

}  // namespace tandem::zoo
