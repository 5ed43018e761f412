// The other sizes, and the other numbers of ranks, that a check compares the sides at.
#ifndef CHECK_SITUATIONS_SIZES_H_
#define CHECK_SITUATIONS_SIZES_H_

#include <string>
#include <vector>

#include "check/launch/context.h"
#include "check/model/model_source.h"

namespace tandem::harness::situations {

// A worker tells the launcher this of the model, which has been given these feeds.
SizeFacts FactsOfSizes(const Module& module, const Attrs& feeds);

struct OtherSizes {
  // Such as "odd sizes on 3 ranks".
  std::string description;
  Attrs model_options = {};
  Attrs feed_shapes = {};
  // It is empty if the ranks stay as they are.
  std::string mesh = {};
};

// Whether the model is one of the zoo whose widths could be changed, were it not given weights or feeds.
bool HasPinnedWidths(const Job& job, const Context& context);

// Each entry has alternatives. The first changes both the sizes and the ranks, so as to need one job for the two. The
// others change one of them each, and are for a model or a pass that does not take the first.
std::vector<std::vector<OtherSizes>> ListOtherSizes(const Job& job, const SizeFacts& facts, const Context& context);

}  // namespace tandem::harness::situations

#endif  // CHECK_SITUATIONS_SIZES_H_
