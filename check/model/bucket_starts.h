// Makes ranks that have programs of their own merge their collectives into the same buckets.
//
// A rank cannot put a collective off past communication that needs its result. If only some ranks have such a need, the
// others cannot see it, so the next collective of that kind gets the attribute `starts_bucket` on all of them.
#ifndef CHECK_MODEL_BUCKET_STARTS_H_
#define CHECK_MODEL_BUCKET_STARTS_H_

#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "tandem/ir.h"

namespace tandem::harness {

// The op's name, and the group's members.
using CollectiveKind = std::pair<std::string, std::vector<int>>;

class BucketStarts {
 public:
  BucketStarts(int ranks, const std::function<Module(int rank)>& load);

  void Mark(const Module& module) const;

 private:
  int ranks_;
  // By the program's position in its module and by kind, positions among the collectives of that kind.
  std::map<std::pair<size_t, CollectiveKind>, std::set<size_t>> starts_;
};

}  // namespace tandem::harness

#endif  // CHECK_MODEL_BUCKET_STARTS_H_
