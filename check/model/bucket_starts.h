// Makes ranks that have programs of their own fuse their all-reduces alike.
//
// A rank cannot put an all-reduce off past communication that needs its result. If only some ranks have such a need,
// the others cannot see it, so the all-reduce after it gets the attribute `starts_bucket` on all of them.
#ifndef CHECK_MODEL_BUCKET_STARTS_H_
#define CHECK_MODEL_BUCKET_STARTS_H_

#include <functional>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "tandem/ir.h"

namespace tandem::harness {

class BucketStarts {
 public:
  BucketStarts(int ranks, const std::function<Module(int rank)>& load);

  void Mark(const Module& module) const;

 private:
  int ranks_;
  // By the program's position in its module and by the group's members, positions among the group's all-reduces.
  std::map<std::pair<size_t, std::vector<int>>, std::set<size_t>> starts_;
};

}  // namespace tandem::harness

#endif  // CHECK_MODEL_BUCKET_STARTS_H_
