// What scatter does with an update. Device code includes this, so it needs no SDK.
#ifndef OPS_INDEXING_SCATTER_REDUCTION_H_
#define OPS_INDEXING_SCATTER_REDUCTION_H_

#include <cstdint>

namespace tandem {

enum class ScatterReduction : uint8_t { kReplace, kSum, kMul, kMax, kMin };

}  // namespace tandem

#endif  // OPS_INDEXING_SCATTER_REDUCTION_H_
