#include "tools/cli/explanation_text.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_format.h"
#include "tandem/op_definition.h"

namespace tandem::cli {
namespace {

// A product takes two operations for each term, and the other arithmetic one for each element.
double PrimitiveOperations(Op op) {
  const auto elements = [](Value value) { return static_cast<double>(value.type().elements()); };
  if (op.name().starts_with("reduce_") && !op.communicates()) return elements(op.operand(0));
  if (!op.is("matmul")) return op.is_elementwise() && !op.is("cast") ? elements(op.result()) : 0;
  const Shape left = op.operand(0).shape();
  const int count = op.get<int>("contract_dims", 1);
  const auto first =
      op.get<bool>("transpose_a", false) ? left.begin() + op.get<int>("batch_dims", 0) : left.end() - count;
  return 2 * elements(op.result()) * static_cast<double>(ElementCount(Shape(first, first + count)));
}

// Counts them in the op's decomposition, so that a plugin's composite needs no formula of its own.
double Operations(Op op) {
  if (op.communicates()) return 0;
  const Module alone;
  Values operands;
  for (const Value operand : op.operands()) {
    operands.push_back(alone.main().Input(Str("x", operands.size()), operand.type()));
  }
  Types results;
  for (const Value result : op.results()) results.push_back(result.type());
  alone.main().CreateTyped(op.name(), operands, op.attrs(), results);
  DecomposeWhere(alone.main(), [](Op) { return true; });
  double total = 0;
  for (const Op primitive : alone.main().ops()) total += PrimitiveOperations(primitive);
  return total;
}

struct Work {
  void Add(const Work& more) {
    launches += more.launches;
    bytes += more.bytes;
    operations += more.operations;
  }

  int64_t launches = 0;
  double bytes = 0;
  double operations = 0;
};

std::string LaunchLine(const Explanation::Launch& launch, const Work& work) {
  return absl::StrFormat("%12.3f %14.3f  %s%s%s\n", work.bytes / 1e6, work.operations / 1e6,
                         launch.is_copy ? "copy for " : "", Str(launch.op),
                         launch.remark.empty() ? "" : ": " + launch.remark);
}

std::string TotalLine(const std::string& name, const Work& work) {
  return absl::StrFormat("%12.3f %14.3f %9d  %s\n", work.bytes / 1e6, work.operations / 1e6, work.launches, name);
}

}  // namespace

std::string ExplanationText(const Explanation& explanation) {
  std::string text = absl::StrFormat("%12s %14s  %s\n", "MB", "M operations", "launch");
  std::map<std::string, Work> by_op;
  Work all;
  for (const Explanation::Launch& launch : explanation.launches) {
    const Work work{1, static_cast<double>(launch.bytes), launch.is_copy ? 0 : Operations(launch.op)};
    text += LaunchLine(launch, work);
    by_op[launch.is_copy ? "copies" : std::string(launch.op.name())].Add(work);
    all.Add(work);
  }

  std::vector<std::pair<std::string, Work>> totals(by_op.begin(), by_op.end());
  std::ranges::stable_sort(totals, std::greater(), [](const auto& total) { return total.second.bytes; });
  text += absl::StrFormat("\n%12s %14s %9s  %s\n", "MB", "M operations", "launches", "op");
  for (const auto& [name, work] : totals) text += TotalLine(name, work);
  text += TotalLine("in all", all);

  text += Str("\ndecomposed ops: ", explanation.decomposed.size(), "\n");
  for (const auto& [op, reason] : explanation.decomposed) text += Str("  ", op, ": ", reason, "\n");
  return text;
}

}  // namespace tandem::cli
