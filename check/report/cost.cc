#include "check/report/cost.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "tandem/plugin.h"

namespace tandem::harness {
namespace {

constexpr std::pair<std::string_view, int64_t Cost::*> kCounts[] = {{"ops", &Cost::ops},
                                                                    {"collectives", &Cost::collectives},
                                                                    {"bytes_sent", &Cost::bytes_sent},
                                                                    {"peak_bytes", &Cost::peak_bytes}};

int64_t Cost::* FieldCalled(std::string_view name) {
  const auto found = std::ranges::find(kCounts, name, [](const auto& count) { return count.first; });
  return found == std::end(kCounts) ? nullptr : found->second;
}

// An unknown op is taken to send its operands once.
int64_t BytesSent(Op op, const Module& module) {
  int64_t bytes = 0;
  for (const Value operand : op.operands()) bytes += IsKnown(operand.shape()) ? operand.type().bytes() : 0;
  const std::vector<int> group = module.Group(op.get<int>("ring_id", 0));
  const int64_t size = std::ssize(group);
  if (op.is("all_reduce")) return 2 * (size - 1) * bytes / size;
  if (op.is("all_to_all") && op.has("send_sizes") && bytes > 0) {
    const int64_t kept = op.get<Shape>("send_sizes").at(std::ranges::find(group, module.rank()) - group.begin());
    return bytes - bytes / op.operand(0).dim(op.get<int>("split_axis", 0)) * kept;
  }
  if (op.is("reduce_scatter") || op.is("all_to_all")) return (size - 1) * bytes / size;
  if (op.is("all_gather")) return (size - 1) * bytes;
  // What a rank sends to itself does not travel.
  const auto peers = op.is("exchange") ? op.get<std::vector<int>>("send_peers", {}) : std::vector<int>();
  for (int i = 0; i < std::ssize(peers); ++i) {
    if (group[peers[i]] == module.rank() && IsKnown(op.operand(i).shape())) bytes -= op.operand(i).type().bytes();
  }
  return size == 1 ? 0 : bytes;
}

}  // namespace

Cost CostOf(const Module& compiled, int64_t temporary_bytes) {
  Cost cost;
  cost.peak_bytes = temporary_bytes;
  for (const Value variable : compiled.variables()) cost.peak_bytes += variable.type().bytes();
  for (const Op op : compiled.main().ops()) {
    if (op.is("input") || op.is("output") || op.is("read") || op.is("assign") || op.is("constant")) continue;
    ++cost.ops;
    ++cost.op_counts[std::string(op.name())];
    if (!op.communicates()) continue;
    ++cost.collectives;
    cost.bytes_sent += BytesSent(op, compiled);
  }
  return cost;
}

void TakeLargest(const Cost& rank, Cost& total) {
  for (const auto& [name, field] : kCounts) total.*field = std::max(total.*field, rank.*field);
  for (const auto& [op, count] : rank.op_counts) total.op_counts[op] = std::max(total.count(op), count);
}

CostAssertion::CostAssertion(const std::string& text) : text_(text) {
  std::string compact = text;
  std::erase(compact, ' ');
  const size_t start = std::min(compact.find_first_of("<=>"), compact.size());
  const size_t end = std::min(compact.find_first_not_of("<=>", start), compact.size());
  count_ = compact.substr(0, start);
  relation_ = compact.substr(start, end - start);
  std::string_view limit = std::string_view(compact).substr(end);
  is_relative_ = limit == "off" || absl::ConsumeSuffix(&limit, "*off");
  const bool has_limit = limit == "off" || (absl::SimpleAtod(limit, &number_) && std::isfinite(number_));
  const bool has_relation =
      relation_ == "<" || relation_ == "<=" || relation_ == "==" || relation_ == ">=" || relation_ == ">";
  Require(!count_.empty() && has_relation && has_limit, "cannot assert '", text,
          "': expected a count, one of < <= == >= >, and a limit, as in all_reduce<=4 or peak_bytes<=0.5*off");
  if (FieldCalled(count_) != nullptr) return;
  try {
    GetEntry<TdmOpDefinition>(TDM_INTERFACE_OP, count_);
  } catch (const Error& error) {
    Fail(Code::kInvalidArgument, "cannot assert '", text,
         "': a count is ops, collectives, bytes_sent, peak_bytes or an op's name, and ", error.what());
  }
}

int64_t CostAssertion::Count(const Cost& cost) const {
  const auto field = FieldCalled(count_);
  return field == nullptr ? cost.count(count_) : cost.*field;
}

std::optional<std::string> CostAssertion::Violation(const Cost& off, const Cost& on) const {
  const double limit = is_relative_ ? number_ * static_cast<double>(Count(off)) : number_;
  const auto count = static_cast<double>(Count(on));
  if (relation_.find(count < limit ? '<' : count > limit ? '>' : '=') != std::string::npos) return std::nullopt;
  return Str("'", text_, "' does not hold: ", count_, " is ", Count(on), " with the passes, and ", Count(off),
             " without");
}

}  // namespace tandem::harness
