#include "check/compare/branches.h"

#include <algorithm>

#include "check/model/drawn_feeds.h"
#include "check/report/ir_text.h"
#include "tandem/guards.h"

namespace tandem::harness::compare {
namespace {

bool IsClamp(Op op) { return op.is("minimum") || op.is("maximum"); }

// Gives "" for an op that is no branch. Ops keep their locations through rewrites, but two files have different ones.
std::string DescribeBranch(Op op, bool with_location) {
  const bool compares = op.is("less") || op.is("less_equal") || op.is("equal");
  if (!(compares || IsClamp(op) || op.is("select")) || !HasKnownShapes(op)) return "";
  std::string text(op.name());
  for (const Value operand : op.operands()) {
    if (const std::optional<double> constant = ScalarConstant(operand)) text += Str(" with ", *constant);
  }
  const std::string location = with_location ? LocationOf(op) : "";
  return location.empty() ? text : Str(text, " at ", location);
}

}  // namespace

BranchCoverage::BranchCoverage(Comparison& comparison)
    : peers_(comparison.peers),
      is_one_model_(IsOneModel(comparison.job.request)),
      reference_{comparison.reference, comparison.reference.tapped()},
      tested_{comparison.tested, comparison.tested.tapped()} {
  const auto branches_of = [&](const Module& module) {
    Keys all;
    for (const Op op : module.main().ops()) all.insert(DescribeBranch(op, is_one_model_));
    return peers_.Union(all);
  };
  const Module reference = WithRegionsInlined(reference_.compiled);
  const Module tested = WithRegionsInlined(tested_.compiled);
  const Keys reference_branches = branches_of(reference);
  Watch(reference_, reference, branches_of(tested), "removed");
  Watch(tested_, tested, reference_branches, "added");
}

void BranchCoverage::Watch(Watched& watched, const Module& inlined, const Keys& others, const char* change) {
  KeyedValues conditions;
  for (const Op op : inlined.main().ops()) {
    const std::string description = DescribeBranch(op, is_one_model_);
    if (description.empty() || others.contains(description)) continue;
    const InsertBefore cursor(op);
    const std::string key = Str("the branch ", conditions.size());
    conditions[key] = IsClamp(op)       ? op.program().Create("less", op.operands()).result()
                      : op.is("select") ? op.operand(0)
                                        : op.result();
    watched.branches[key] = Str("the ", description, ", which was ", change, ",");
  }
  if (peers_.Any(!conditions.empty()))
    watched.program.emplace(peers_, watched.side.role(), inlined.main(), Slice{.taps = conditions});
}

Keys BranchCoverage::Pending(const Watched& watched) const {
  Keys pending;
  for (const auto& [key, description] : watched.branches) {
    if (!went_[0].contains(description) || !went_[1].contains(description)) pending.insert(description);
  }
  return peers_.Union(pending);
}

void BranchCoverage::Observe(const Tensors& reference_inputs, const Tensors& tested_inputs) {
  for (const auto& [watched, inputs] : {std::pair(&reference_, &reference_inputs), {&tested_, &tested_inputs}}) {
    if (!watched->program || watched->compiled.c() != watched->side.tapped().c() || Pending(*watched).empty()) continue;
    for (const auto& [key, shard] : watched->program->Run(*inputs)) {
      const std::string_view bytes = io::BytesOf(shard.tensor);
      if (bytes.find('\0') != std::string_view::npos) went_[0].insert(watched->branches.at(key));
      if (bytes.find_first_not_of('\0') != std::string_view::npos) went_[1].insert(watched->branches.at(key));
    }
    for (Keys& descriptions : went_) descriptions = peers_.Union(descriptions);
  }
}

std::vector<std::string> BranchCoverage::OneSided() {
  std::vector<std::string> sentences;
  for (const Watched* watched : {&tested_, &reference_}) {
    for (const std::string& description : Pending(*watched)) sentences.push_back(description + " never went both ways");
  }
  return sentences;
}

}  // namespace tandem::harness::compare
