// Reading and checking the attributes of communication ops.
#ifndef DISTRIBUTED_COMMUNICATION_ATTRIBUTES_H_
#define DISTRIBUTED_COMMUNICATION_ATTRIBUTES_H_

#include <algorithm>
#include <string>
#include <vector>

#include "tandem/ir.h"

namespace tandem::communication {

inline int RingOf(Op op) { return op.get<int>("ring_id", 0); }

inline int AxisOf(Op op, const char* name = "axis") {
  return NormalizeAxis(op.get<int64_t>(name, 0), op.operand(0).rank());
}

inline bool IsDynamic(Op op) { return op.get<bool>("dynamic_shape", false); }

// Whether an all_to_all gives the sizes of its parts.
inline bool IsUneven(Op op) { return op.has("send_sizes") || op.has("recv_sizes"); }

// One of TDM_SUM to TDM_MEAN.
inline int ReductionOf(Op op) {
  constexpr const char* kNames[] = {"sum", "max", "min", "product", "mean"};
  const auto name = op.get<std::string>("reduction", "sum");
  for (int reduction = TDM_SUM; reduction <= TDM_MEAN; ++reduction) {
    if (name == kNames[reduction]) return reduction;
  }
  Fail(Code::kInvalidArgument, "unknown reduction '", name, "'; use sum, max, min, product or mean");
}

// An op's group, as far as the module tells: it may have no rank or world size before it is compiled.
class Group {
 public:
  static constexpr int kUnknown = -1;

  // Throws unless the group is declared and has the module's rank in it.
  explicit Group(Op op) : ring_id_(RingOf(op)) {
    const Module module = op.program().module();
    const int world_size = module.get<int>("world_size", kUnknown);
    const int rank = module.get<int>("rank", kUnknown);
    // A type rule may run before the module is verified.
    Require(world_size > 0 || !module.has("world_size"), "'world_size' must be positive, not ", world_size);
    if (ring_id_ == 0) {
      size_ = world_size;
      self_ = rank;
      return;
    }
    const std::vector<int> ranks = module.Group(ring_id_);
    size_ = static_cast<int>(ranks.size());
    Require(size_ > 0, "group ", ring_id_, " is empty");
    for (const int member : ranks) {
      Require(member >= 0 && (world_size == kUnknown || member < world_size), "group ", ring_id_, " has rank ", member,
              ", which the job lacks; change the group, or run on more ranks");
    }
    if (rank == kUnknown) return;
    self_ = static_cast<int>(std::find(ranks.begin(), ranks.end(), rank) - ranks.begin());
    Require(self_ < size_, "rank ", rank, " is not in group ", ring_id_, " = ", ranks,
            "; build the op on the group's members only");
  }

  int size() const { return size_; }
  // This rank's position.
  int self() const { return self_; }

  // `role` names the position in the error.
  void RequireMember(const char* role, int position) const {
    Require(position >= 0, "the ", role, " is ", position, ", but positions in a group count from 0");
    Require(size_ == kUnknown || position < size_, "the ", role, " is ", position, ", but group ", ring_id_, " has ",
            size_, " members; give a position in the group, counting from 0");
  }

 private:
  int ring_id_;
  int size_ = kUnknown;
  int self_ = kUnknown;
};

}  // namespace tandem::communication

#endif  // DISTRIBUTED_COMMUNICATION_ATTRIBUTES_H_
