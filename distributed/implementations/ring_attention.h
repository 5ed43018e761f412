// Attention and its gradient on ranks that split the sequence. Each rank keeps some queries, the keys and values go
// round the ranks, and a rank attends to one block of them at a time. No rank ever holds a whole sequence.
#ifndef DISTRIBUTED_IMPLEMENTATIONS_RING_ATTENTION_H_
#define DISTRIBUTED_IMPLEMENTATIONS_RING_ATTENTION_H_

#include "tandem/plugin.h"

namespace tandem::ring {

void AddRingAttention(Registrar& registrar);

}  // namespace tandem::ring

#endif  // DISTRIBUTED_IMPLEMENTATIONS_RING_ATTENTION_H_
