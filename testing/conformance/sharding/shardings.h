// Every way to lay a tensor out on a mesh, and feeds that suit each.
#ifndef TESTING_CONFORMANCE_SHARDING_SHARDINGS_H_
#define TESTING_CONFORMANCE_SHARDING_SHARDINGS_H_

#include <string>
#include <vector>

#include "tandem/sharding.h"

namespace tandem {

// Each axis is unused, or at any place on any dimension, or, `with_partial`, a pending sum. The first is replicated.
std::vector<Sharding> AllShardings(const Mesh& mesh, int rank, bool with_partial);

// What the rank at `position` of the mesh feeds to an input that has this sharding and stands for `whole`. The addends
// of a partial sum are unequal small integers of both signs, apart from one that makes up the rest; the parts of a
// partial maximum or minimum take turns at the extreme.
Tensor FeedFor(const Tensor& whole, const Sharding& sharding, const Mesh& mesh, int position);

// As in "m[x+y,_]" or "m[_] sum(x)".
std::string ToString(const Sharding& sharding);

}  // namespace tandem

#endif  // TESTING_CONFORMANCE_SHARDING_SHARDINGS_H_
