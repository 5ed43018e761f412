// The ranks of Paddle's communication rings, which a saved program names only by their ids.
#ifndef PLUGINS_IMPORTERS_PADDLE_RINGS_H_
#define PLUGINS_IMPORTERS_PADDLE_RINGS_H_

#include <map>
#include <string>
#include <vector>

#include "plugins/importers/paddle/program_file.h"
#include "tandem/ir.h"

namespace tandem::importers::paddle_import {

struct Ring {
  // The `ring_id` of its group in the module.
  int group;
  int size;
};

class RingTable {
 public:
  // Gives the module a group for each ring, and for each flag such as "12=0,1". Two rings of the same ranks stay apart,
  // since ranks that used one each would wait for ever in Paddle.
  RingTable(Rings rings, const std::vector<std::string>& flags, const Module& module);

  // Ring 0 has all ranks, unless it was given. Throws unless the module's rank is in a ring of that id.
  Ring Find(int64_t id) const;

 private:
  Module module_;
  // By id, the rings that the module's rank is in.
  std::multimap<int64_t, Ring> own_;
};

}  // namespace tandem::importers::paddle_import

#endif  // PLUGINS_IMPORTERS_PADDLE_RINGS_H_
