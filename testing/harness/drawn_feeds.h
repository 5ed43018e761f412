// Seeded inputs for a model file that is given none.
#ifndef TESTING_HARNESS_DRAWN_FEEDS_H_
#define TESTING_HARNESS_DRAWN_FEEDS_H_

#include <functional>

#include "testing/harness/job.h"

namespace tandem::harness {

// The sizes that `--dim` gives, by name.
Attrs GivenDims(const RunOptions& options);
// The sizes of the other symbolic dimensions: of an input's first, which every rank gets a part of, and of the rest.
Shape DefaultDims(const Job& job);

// A step's feeds, valid for what the main program does with them. Ids lie within the smallest table that they index.
// Other integers and bools are masks, whose rows are ones and then zeros. Floats are in [-1, 1), or positive where a
// root, a logarithm or a division needs that.
std::function<Attrs(int64_t step)> DrawnFeeds(const Job& job, int rank, const Module& module);

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_DRAWN_FEEDS_H_
