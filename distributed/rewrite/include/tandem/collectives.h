// Questions about a communication op: where this rank stands in its group, and along which axes it works.
#ifndef TANDEM_COLLECTIVES_H_
#define TANDEM_COLLECTIVES_H_

#include <algorithm>
#include <string>
#include <vector>

#include "tandem/ir.h"

namespace tandem {

// A rank's place in a group. Positions count from 0, and are what `peer` and `root` take.
struct GroupMember {
  int ring_id;
  int group_size;
  int position;

  // The position that is `steps` further round the group, taken as a ring. Negative steps go backwards.
  int Neighbor(int steps) const { return (position + steps % group_size + group_size) % group_size; }
};

// The place of the module's own rank. Throws if the group lacks that rank.
inline GroupMember GroupMemberOf(const Module& module, int ring_id) {
  const std::vector<int> ranks = module.Group(ring_id);
  const auto own = std::find(ranks.begin(), ranks.end(), module.rank());
  Require(own != ranks.end(), "rank ", module.rank(), " has no position in group ", ring_id, " = ", ranks,
          "; ask on the group's members only");
  return {ring_id, static_cast<int>(ranks.size()), static_cast<int>(own - ranks.begin())};
}
inline GroupMember GroupMemberOf(Op op) { return GroupMemberOf(op.program().module(), op.get<int>("ring_id", 0)); }

// For each operand of an all_gather or a reduce_scatter, the axis along which it is joined or parted, counted from 0.
inline std::vector<int> OperandAxes(Op op) {
  const Shape given = op.get<Shape>("axes", Shape(op.operand_count(), op.get<int64_t>("axis", 0)));
  Require(!op.has("axis") || !op.has("axes"), "it has both 'axis' and 'axes'; keep one of them");
  Require(static_cast<int>(given.size()) == op.operand_count(), "there are ", op.operand_count(), " operands, but ",
          given.size(), " 'axes'; give one for each operand, or one 'axis' for all");
  std::vector<int> axes;
  for (int i = 0; i < op.operand_count(); ++i) axes.push_back(NormalizeAxis(given[i], op.operand(i).rank()));
  return axes;
}

// Builds one all_gather, which joins each value along its own axis.
inline Values AllGather(const Values& values, const std::vector<int>& axes, int ring_id = 0,
                        Location at = Location::Here()) {
  Require(!values.empty(), "all_gather needs at least one operand");
  return values[0].program().Create("all_gather", values, {{"axes", axes}, {"ring_id", ring_id}}, at).results();
}
// Builds one reduce_scatter, which parts each value along its own axis.
inline Values ReduceScatter(const Values& values, const std::vector<int>& axes, const std::string& reduction = "sum",
                            int ring_id = 0, Location at = Location::Here()) {
  Require(!values.empty(), "reduce_scatter needs at least one operand");
  const Attrs attrs{{"axes", axes}, {"reduction", reduction}, {"ring_id", ring_id}};
  return values[0].program().Create("reduce_scatter", values, attrs, at).results();
}

}  // namespace tandem

#endif  // TANDEM_COLLECTIVES_H_
