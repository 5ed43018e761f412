// Dynamic loss scaling, which keeps small gradients within the range of float16.
//
//   %g = gradient(%loss, %w)         %1 = mul(%loss, %scale)
//   %next = sgd(%w, %g)        =>    %2 = gradient(%1, %w)
//   assign "w" %next                 %g = div(%2, %scale)
//                                    %finite = ...    # Of all gradients, on all ranks.
//                                    %3 = sgd(%w, %g)
//                                    %next = select(%finite, %3, %w)
//                                    assign "w" %next
//
// A step that overflows leaves the weights and the optimizer's state as they were, and halves the scale.
#ifndef PLUGINS_PASSES_AMP_LOSS_SCALING_H_
#define PLUGINS_PASSES_AMP_LOSS_SCALING_H_

#include <algorithm>
#include <limits>
#include <string>
#include <unordered_set>
#include <vector>

#include "plugins/passes/common/training_step.h"
#include "tandem/ops/communication.h"
#include "tandem/ops/reduce.h"
#include "tandem/optimizers.h"

namespace tandem {

inline constexpr double kMinLossScale = 0x1p-24;
inline constexpr double kMaxLossScale = 0x1p24;

struct LossScaling {
  double init_scale;
  int64_t growth_interval;
};

namespace loss_scaling {

// The assignments that a skipped step must not make: the optimizer's, and any that a gradient reaches.
inline std::vector<Op> FindUpdates(Program program) {
  std::unordered_set<Op> reached;
  std::vector<Op> updates;
  for (Op op = program.first(); op; op = op.next()) {
    const auto is_reached = [&](Value operand) { return reached.contains(operand.producer()); };
    if (!op.is("gradient") && !IsUpdate(op) && std::ranges::none_of(op.operands(), is_reached)) continue;
    reached.insert(op);
    if (op.is("assign")) updates.push_back(op);
  }
  return updates;
}

// Returns the sum of all the gradients' elements, which is finite only if they all are.
inline Value ScaleMarker(Op marker, Value scale) {
  Values sources = marker.operands();
  {
    const InsertBefore cursor(marker);
    marker.set_operand(0, sources[0] * internal::AsType(scale, sources[0].dtype()));
  }
  sources.erase(sources.begin());
  const InsertAfter cursor(marker);
  marker.program().set("role", "update");
  Values sums;
  for (const Value scaled : marker.results()) {
    const Value gradient = scaled / internal::AsType(scale, scaled.dtype());
    scaled.ReplaceWith(gradient);
    sums.push_back(Sum(internal::AsType(gradient, DType::kF32)));
  }
  return internal::AddByLayout(sources, sums);
}

inline void AdaptScale(Value scale, Value finite, int64_t growth_interval) {
  const Program main = scale.program();
  const Value good = Variable(main.module(), "amp.good_steps", {DType::kI64, {}});
  const Value zero = Scalar(good, 0);
  const Value streak = Select(finite, good + 1, zero);
  const Value grows = LessEqual(Scalar(good, static_cast<double>(growth_interval)), streak);
  main.Assign(good.name(), Select(grows, zero, streak));

  const Value if_finite = Select(grows, scale * 2, scale);
  Value next = Select(finite, if_finite, scale * 0.5);
  next = Minimum(next, Scalar(scale, kMaxLossScale));
  main.Assign(scale.name(), Maximum(next, Scalar(scale, kMinLossScale)));

  const Value skipped = Variable(main.module(), "amp.skipped_steps", {DType::kI64, {}});
  main.module().FindVariable(skipped.name()).set("counts_skipped_steps", true);
  main.Assign(skipped.name(), Select(finite, skipped, skipped + 1));
}

inline void AssignOnlyIf(Value finite, Op assign) {
  const Program main = assign.program();
  const InsertBefore cursor(assign);
  main.set("role", "update");
  const Value next = assign.operand(0);
  const Value old = main.Create("read", {}, {{"name", assign.attr("name")}}).result();
  const std::vector<Op> users = next.users();
  const Value chosen = Select(finite, next, old);
  assign.set_operand(0, chosen);
  // Whoever fetches the new value gets what was assigned. What computes with it, as with a step count, does not.
  if (!std::ranges::all_of(users, [&](Op user) { return user == assign || user.is("output"); })) return;
  for (const Op user : users) {
    if (user != assign) user.MoveBefore(Op());
  }
  next.ReplaceWith(chosen);
}

}  // namespace loss_scaling

// Does nothing to a program that takes no gradients.
inline void ScaleLoss(Program main, const LossScaling& options) {
  const Module module = main.module();
  std::vector<Op> markers = main.ops();
  std::erase_if(markers, [](Op op) { return !op.is("gradient") || op.result_count() == 0; });
  if (markers.empty()) return;
  const std::vector<Op> updates = loss_scaling::FindUpdates(main);
  // Every update has to wait for the last gradient.
  for (const Op op : main.ops()) {
    if (op == markers.back()) break;
    if (op.is("assign")) op.MoveBefore(Op());
  }

  const InsertBefore first(markers.front());
  const Value scale = Variable(module, "amp.loss_scale", {DType::kF32, {}}, ConstantInit(options.init_scale));
  Values sums;
  for (const Op marker : markers) sums.push_back(loss_scaling::ScaleMarker(marker, scale));

  const InsertAfter last(sums.back().producer());
  Value total = sums[0];
  for (size_t i = 1; i < sums.size(); ++i) total = total + sums[i];
  // In a global program there is one flag, which the partitioner brings to every rank.
  if (module.world_size() > 1 && IsWrittenPerRank(module)) total = AllReduce(total);
  const Value size = Abs(total);
  const Value finite = Less(size, Scalar(size, std::numeric_limits<double>::infinity()));
  loss_scaling::AdaptScale(scale, finite, options.growth_interval);
  for (const Op assign : updates) loss_scaling::AssignOnlyIf(finite, assign);
}

}  // namespace tandem

#endif  // PLUGINS_PASSES_AMP_LOSS_SCALING_H_
