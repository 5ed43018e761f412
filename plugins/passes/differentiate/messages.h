// What differentiation must know of `send`, `recv` and `exchange`.
//
// A rank cannot see whether what it receives depends on its peer's weights, or whether the peer's loss depends on what
// it sends. So the gradient of every floating-point message goes back, as zeros if need be. All ranks do that in the
// reverse order of their messages, which cannot deadlock if the messages themselves do not.
#ifndef PLUGINS_PASSES_DIFFERENTIATE_MESSAGES_H_
#define PLUGINS_PASSES_DIFFERENTIATE_MESSAGES_H_

#include <algorithm>

#include "tandem/ir.h"

namespace tandem {

inline bool IsMessage(Op op) { return op.is("send") || op.is("recv") || op.is("exchange"); }

// Whether the peers expect this op to take part in the backward pass.
inline bool ReturnsGradients(Op op) {
  if (!IsMessage(op) || !op.get<bool>("differentiable", true)) return false;
  const auto is_float = [](Value value) { return IsFloat(value.dtype()); };
  return std::ranges::any_of(op.operands(), is_float) || std::ranges::any_of(op.results(), is_float);
}

}  // namespace tandem

#endif  // PLUGINS_PASSES_DIFFERENTIATE_MESSAGES_H_
