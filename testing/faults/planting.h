// What the planted passes share. Each is a rewrite that is right with the option sound=true, and otherwise has one of
// the faults in docs/faults.md.
#ifndef TESTING_FAULTS_PLANTING_H_
#define TESTING_FAULTS_PLANTING_H_

#include <algorithm>
#include <string>
#include <vector>

#include "tandem/ops/communication.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/reduce.h"
#include "tandem/ops/shape.h"
#include "tandem/pass.h"

namespace tandem::faults {

using Rewrite = void (*)(const Module& module, bool sound);

// Registers the per-rank pass "faults.NAME".
inline void Plant(Registrar& registrar, const std::string& name, const char* summary, Rewrite rewrite) {
  AddPass(registrar,
          {.name = "faults." + name,
           .summary = summary,
           .numerics = Numerics::kReassociates,
           .options = {{"sound", false, "Whether to leave the fault out."}}},
          [rewrite](const PassRun& run) { rewrite(run.module(), run.option<bool>("sound")); });
}

void PlantWrongMerges(Registrar& registrar);
void PlantWrongNumbers(Registrar& registrar);
void PlantWrongCommunication(Registrar& registrar);
void PlantWrongRouting(Registrar& registrar);

// Replaces each main op of one result for which `build` gives a value. It builds before the op.
inline void ReplaceOps(const Module& module, const std::function<Value(Op)>& build) {
  for (const Op op : module.main().ops()) {
    if (op.result_count() != 1) continue;
    const InsertBefore cursor(op);
    if (const Value replacement = build(op)) op.ReplaceWith({replacement});
  }
}

inline int Ring(Op op) { return op.get<int>("ring_id", 0); }
inline int GroupSize(Op op) { return static_cast<int>(op.program().module().Group(Ring(op)).size()); }

// This rank's position in the op's group.
inline int Position(Op op) {
  const Module module = op.program().module();
  const std::vector<int> group = module.Group(Ring(op));
  return static_cast<int>(std::ranges::find(group, module.rank()) - group.begin());
}

inline bool IsSumOverRanks(Op op) {
  return op.is("all_reduce") && op.operand_count() == 1 && op.get<std::string>("reduction", "sum") == "sum";
}
inline bool IsBackward(Op op) { return op.get<std::string>("role", "") == "backward"; }
inline Value ZerosLike(Value x) { return Zeros(x.program(), x.type()); }

// Whether the op is the `add` of two micro-batches' values.
inline bool IsAccumulation(Op op) {
  return op.is("add") && op.operand(0).name().ends_with(".micro0") && op.operand(1).name().ends_with(".micro1");
}

// The sums over ranks that nothing needs until the last of all sums, so that they can be one bucket there.
inline std::vector<Op> LateSums(const Module& module) {
  const std::vector<Op> ops = module.main().ops();
  const auto last = std::find_if(ops.rbegin(), ops.rend(), IsSumOverRanks).base();
  std::vector<Op> sums;
  std::copy_if(ops.begin(), last, std::back_inserter(sums), [&](Op op) {
    const auto is_late = [&](Op user) { return std::find(last, ops.end(), user) != ops.end(); };
    return IsSumOverRanks(op) && std::ranges::all_of(op.result().users(), is_late);
  });
  return sums;
}

inline Values OperandsOf(const std::vector<Op>& sums) {
  Values operands;
  for (const Op sum : sums) operands.push_back(sum.operand(0));
  return operands;
}

// Replaces the late sums, if there are at least two. `reduce` builds after the last, and may reorder its argument.
inline void FuseLateSums(const Module& module, const std::function<Values(std::vector<Op>& sums)>& reduce) {
  std::vector<Op> sums = LateSums(module);
  if (sums.size() < 2) return;
  const InsertAfter cursor(sums.back());
  const Values results = reduce(sums);
  for (size_t i = 0; i < sums.size(); ++i) sums[i].ReplaceWith({results[i]});
}

// Sums the values in one flat buffer, with `padding` more elements at its end.
inline Values SumFlat(const Values& values, int ring_id, int64_t padding = 0) {
  Values flat;
  Shape sizes;
  for (const Value value : values) flat.push_back(Reshape(value, {sizes.emplace_back(value.type().elements())}));
  if (padding > 0) flat.push_back(Zeros(flat[0].program(), {flat[0].dtype(), {sizes.emplace_back(padding)}}));
  Values parts = Split(AllReduce(Concat(flat, 0), "sum", ring_id), 0, sizes);
  parts.resize(values.size());
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = Reshape(parts[i], values[i].shape());
  return parts;
}

}  // namespace tandem::faults

#endif  // TESTING_FAULTS_PLANTING_H_
