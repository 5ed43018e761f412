// Finds the communication in one rank's program.
#ifndef CHECK_STATIC_TRACE_H_
#define CHECK_STATIC_TRACE_H_

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "check/messages/trace.h"
#include "tandem/ir.h"

namespace tandem::harness::static_check {

// Looks up the group of each op, once for each ring_id.
class Groups {
 public:
  explicit Groups(const Module& module) : module_(module) {}

  const Group& Of(Op op);

 private:
  const Module& module_;
  std::map<int, Group> by_ring_id_;
};

// Names differ between ranks, so a logical tensor is known by its place: the n-th that goes through a group, or between
// two ranks, in the program as it was before any pass could move communication. Passes hand names on, which carries
// those numbers into later versions of the program.
class Origins {
 public:
  Origins() = default;
  Origins(Program program, Groups& groups);

  struct Origin {
    // This is -1 if the value is sent more than once.
    int number;
    std::string name;
  };
  // A group's key or a peer; which of collective, outgoing and incoming; whether it is an operand; a value's name.
  using Key = std::tuple<int64_t, int, bool, std::string>;
  // Gives null if no such tensor was communicated.
  const Origin* Find(const Key& key) const;

 private:
  std::map<Key, Origin> origins_;
};

struct TracedCall {
  Call call;
  const Group* group;
};

// Gives the program's calls, in order.
std::vector<TracedCall> Trace(Program program, Groups& groups, const Origins& origins);

inline bool IsChosenName(const std::string& name) { return name.find_first_not_of("0123456789") != std::string::npos; }

}  // namespace tandem::harness::static_check

#endif  // CHECK_STATIC_TRACE_H_
