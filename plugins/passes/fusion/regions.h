// Finding elementwise ops that can run as one, and replacing them by an op with a body.
#ifndef PLUGINS_PASSES_FUSION_REGIONS_H_
#define PLUGINS_PASSES_FUSION_REGIONS_H_

#include <functional>
#include <vector>

#include "tandem/ir.h"

namespace tandem {

// Connected ops that share a shape, a placement and a role. They can all wait for the last of them: no op before that
// needs their results, no communication lies between them, and waiting keeps no more memory alive. A head may wait past
// an all_reduce.
struct Region {
  // Null, or the one op that is not elementwise. It needs none of `ops`.
  Op head;
  // In the program's order.
  std::vector<Op> ops;
};

// Every elementwise op that a body can hold is in one region, perhaps alone. `is_head` says which other ops may start
// one; they must have one result. Takes linear time.
std::vector<Region> FindRegions(Program program, const std::function<bool(Op)>& is_head = nullptr);

// Replaces the region by an op of this name, with the head's operands and attributes, if there is a head, and then the
// other values that the region reads. Its results are the values that are used outside. Scalar constants go into the
// body. Does nothing to a region that nothing uses, or that reads only constants, or if `is_wanted` refuses the new
// op. Returns whether it replaced the region.
bool FuseRegion(const Region& region, const char* op_name, const std::function<bool(Op)>& is_wanted = nullptr);

}  // namespace tandem

#endif  // PLUGINS_PASSES_FUSION_REGIONS_H_
