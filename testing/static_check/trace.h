// What one rank's program says to the others, with the computation left out.
#ifndef TESTING_STATIC_CHECK_TRACE_H_
#define TESTING_STATIC_CHECK_TRACE_H_

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "tandem/ir.h"

namespace tandem::static_check {

// One tensor of a call.
struct Part {
  DType dtype = DType::kF32;
  // kUnknownDim matches any count.
  int64_t count = 0;
  // For a message: the rank at its other end, and whether it goes there.
  int peer = -1;
  bool outgoing = false;
  // Its value's name: one that someone chose, if there is such a one.
  std::string name;
  // The logical tensors that it holds, as numbered by Origins, and their names. Empty if that cannot be told.
  std::vector<int> origins = {};
  std::vector<std::string> origin_names = {};
};

// One communication op.
struct Call {
  std::string op;
  // "all_reduce %w.grad at model.cc:40".
  std::string place;
  // What else the ranks must agree on, such as " (sum)".
  std::string settings;
  // Whether it passes messages between pairs of ranks. If not, all of its group take part.
  bool is_pairwise = false;
  // Whether it is an outside plugin's, of which only the kind and the group can be compared.
  bool is_foreign = false;
  std::vector<Part> parts = {};
};

// The ranks of each ring_id that is asked for. The group of all ranks in order is empty, so that it costs nothing.
class Groups {
 public:
  explicit Groups(const Module& module) : module_(module) {}

  struct Group {
    std::vector<int> ranks;
    // Equal for equal groups, in every process.
    uint64_t key = 0;
    int RankAt(int position) const { return ranks.empty() ? position : ranks.at(position); }
  };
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
    // -1 if the value is sent more than once.
    int number;
    std::string name;
  };
  // A group's key or a peer; which of collective, outgoing and incoming; whether it is an operand; a value's name.
  using Key = std::tuple<uint64_t, int, bool, std::string>;
  // Null if no such tensor was communicated.
  const Origin* Find(const Key& key) const;

 private:
  std::map<Key, Origin> origins_;
};

struct TracedCall {
  Call call;
  const Groups::Group* group;
};

// In program order.
std::vector<TracedCall> Trace(Program program, Groups& groups, const Origins& origins);

inline bool IsChosenName(const std::string& name) { return name.find_first_not_of("0123456789") != std::string::npos; }

}  // namespace tandem::static_check

#endif  // TESTING_STATIC_CHECK_TRACE_H_
