// Feed-forward layers that are mixtures of experts, as in Mixtral. docs/experts.md has their layout on a mesh.
#ifndef PLUGINS_MODELS_EXPERTS_H_
#define PLUGINS_MODELS_EXPERTS_H_

#include <string>

#include "plugins/models/network.h"

namespace tandem::zoo {

class Experts {
 public:
  // Reads the options `experts`, `top_k` and `balance_loss`. The network must outlive this object.
  Experts(const Attrs& options, const Network& network);

  // 0 if the model is dense.
  int64_t count() const { return count_; }
  int64_t top_k() const { return top_k_; }

  // One layer of SwiGLU experts, for `x` [batch, sequence, width].
  Value FeedForward(const std::string& name, Value x, int64_t hidden, const Initializer& initializer);
  // The weighted mean over the layers so far, or null if there is none.
  Value BalanceLoss() const;

 private:
  void AddImbalance(Value probabilities, Value choices);
  // For a value [batch, groups or experts, ...] that lies on its experts' ranks.
  Value AtExperts(Value x) const;

  const Network& network_;
  const int64_t count_;
  const int64_t top_k_;
  const double balance_weight_;
  // For each sequence, the sum of the layers' imbalances.
  Value imbalance_;
  int64_t layers_ = 0;
};

}  // namespace tandem::zoo

#endif  // PLUGINS_MODELS_EXPERTS_H_
