// Cutting a program at the ops whose result types are known only at run time.
#ifndef CORE_EXECUTOR_SEGMENTS_H_
#define CORE_EXECUTOR_SEGMENTS_H_

#include <string>
#include <vector>

#include "core/ir/module.h"

namespace tandem::core {

// A module whose main program is one stretch of the whole. Values pass from one to a later one as an output and an
// input whose name starts with kCarriedPrefix. Every `assign` is in the last, so variables still change only on exit.
struct Segment {
  ModulePtr module;
  // The op whose types must be resolved before the segment can be planned. Null in the first segment.
  const Op* dynamic_op = nullptr;
  // The names of its carried inputs.
  std::vector<std::string> carried_in = {};
};

inline constexpr std::string_view kCarriedPrefix = "%%";

bool IsDynamic(const Op& op);

// `program` has no dead ops.
std::vector<Segment> SplitAtDynamicOps(const Program& program);

// A copy of the segment's module in which the carried inputs have the types of their feeds, and the dynamic op has
// `resolved` types.
ModulePtr SettleSegment(const Segment& segment, const Attrs& feeds, const std::vector<Type>& resolved);

}  // namespace tandem::core

#endif  // CORE_EXECUTOR_SEGMENTS_H_
