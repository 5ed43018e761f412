// What differentiation must know of `send`, `recv` and `exchange`.
//
// A rank cannot see whether what it receives depends on its peer's weights, or whether the peer's loss depends on what
// it sends. So the gradient of every floating-point message goes back, as zeros if need be. All ranks do that in the
// reverse order of their messages, which cannot deadlock if the messages themselves do not.
#ifndef PLUGINS_PASSES_DIFFERENTIATE_MESSAGES_H_
#define PLUGINS_PASSES_DIFFERENTIATE_MESSAGES_H_

#include <unordered_set>

#include "plugins/passes/differentiate/replicas.h"
#include "tandem/ir.h"

namespace tandem {

inline bool IsMessage(Op op) { return op.is("send") || op.is("recv") || op.is("exchange"); }

// The messages of one `gradient` op.
class Messages {
 public:
  explicit Messages(Op marker);

  // Whether the peers expect this op to take part in the backward pass.
  bool ReturnsGradients(Op op) const;
  // Throws if the gradient of a received value may be counted more than once, as when two ranks compute the same loss
  // from each other's messages. `crossings` are the paths from the loss to the message's result number `result`.
  void RequireOneLoss(Op message, int result, const Crossings& crossings) const;

 private:
  // Those that come after their ranks have shared the loss, on which it therefore depends on no rank.
  std::unordered_set<Op> after_loss_;
  // Whether any gradient comes back from another rank.
  bool sends_ = false;
};

}  // namespace tandem

#endif  // PLUGINS_PASSES_DIFFERENTIATE_MESSAGES_H_
