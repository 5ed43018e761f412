// The option that the bucketing passes share.
#ifndef PLUGINS_PASSES_COMMON_BUCKET_SIZE_H_
#define PLUGINS_PASSES_COMMON_BUCKET_SIZE_H_

#include "tandem/pass.h"

namespace tandem {

inline Option MaxBytesOption() { return {"max_bytes", 32 << 20, "The most bytes that a bucket holds."}; }

// It is also the passes' self-check.
inline int64_t MaxBytes(const PassRequest& request) {
  const auto max_bytes = request.option<int64_t>("max_bytes");
  Require(max_bytes > 0, "max_bytes must be positive, not ", max_bytes);
  return max_bytes;
}

}  // namespace tandem

#endif  // PLUGINS_PASSES_COMMON_BUCKET_SIZE_H_
