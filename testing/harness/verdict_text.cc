#include "testing/harness/verdict_text.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace tandem::harness {
namespace {

std::string CostTable(const Cost& off, const Cost& on) {
  const auto row = [](const char* label, const Cost& cost) {
    return absl::StrFormat("  %-4s %7d %12d %11s %12s %8.2f ms\n", label, cost.ops, cost.collectives,
                           BytesText(cost.bytes_sent), BytesText(cost.peak_bytes), cost.step_seconds * 1e3);
  };
  return Str("           ops  collectives  bytes sent  peak memory   step time\n", row("off", off), row("on", on));
}

std::string Margin(const ErrorPoint& point) {
  if (point.error == 0) return "bit for bit";
  return absl::StrFormat("at most %.2g of the bound '%s', for '%s' on rank %d %s", point.share(), point.test,
                         point.name, point.rank, point.step < 0 ? "at startup" : Str("at step ", point.step));
}

std::string Listing(const char* heading, const std::string& lines) {
  if (lines.empty()) return "";
  std::string text = Str("  ", heading, ":\n");
  for (const std::string_view line : absl::StrSplit(lines, '\n', absl::SkipEmpty())) text += Str("  ", line, "\n");
  return text;
}

std::string BlameText(const Blame& blame) {
  std::string text = blame.pass.empty() ? "" : Str("  pass: ", blame.pass, "\n");
  if (blame.ir_before.empty() && blame.ir_after.empty()) return text;
  text += Str("  first to differ: '", blame.tensor, "', from ", blame.op,
              blame.scope.empty() ? "" : " in " + blame.scope, blame.location.empty() ? "" : " at " + blame.location,
              ", on rank ", blame.rank, blame.step < 0 ? " at startup" : Str(" at step ", blame.step), "\n");
  if (blame.element) text += Str("  worst element: ", *blame.element, " went from ", blame.off, " to ", blame.on, "\n");
  return text + Listing("before", blame.ir_before) + Listing("after", blame.ir_after);
}

Attr Known(const std::string& text) { return text.empty() ? Attr() : Attr(text); }
Attr Known(int64_t number) { return number < 0 ? Attr() : Attr(number); }

Attrs FieldsOf(const Blame& blame) {
  Attrs fields{{"pass", Known(blame.pass)},        {"op", Known(blame.op)},
               {"tensor", Known(blame.tensor)},    {"rank", Known(blame.rank)},
               {"step", Known(blame.step)},        {"location", Known(blame.location)},
               {"scope", Known(blame.scope)},      {"ir_before", Known(blame.ir_before)},
               {"ir_after", Known(blame.ir_after)}};
  if (blame.element) fields.set("worst", Attrs{{"index", *blame.element}, {"off", blame.off}, {"on", blame.on}});
  return fields;
}

Attrs FieldsOf(const ErrorPoint& point) {
  return {{"tensor", point.name}, {"op", Known(point.op)}, {"rank", point.rank},   {"step", Known(point.step)},
          {"test", point.test},   {"error", point.error},  {"bound", point.bound}, {"share", point.share()}};
}

Attrs FieldsOf(const Cost& cost) {
  return {{"ops", cost.ops},
          {"collectives", cost.collectives},
          {"bytes_sent", cost.bytes_sent},
          {"peak_bytes", cost.peak_bytes},
          {"step_seconds", cost.step_seconds},
          {"op_counts", Attrs(std::vector<Attrs::Entry>(cost.op_counts.begin(), cost.op_counts.end()))}};
}

template <class T>
Attr FieldsOf(const std::optional<T>& value) {
  return value ? Attr(FieldsOf(*value)) : Attr();
}

std::string ReproductionText(const Reproduction& reproduction) {
  const std::string text = Str("  to repeat it: ", ReplayCommand(reproduction.folder), "\n");
  if (reproduction.smallest.empty()) return text;
  return Str(text, "  ", Shrinkage(reproduction), ": ", ReplayCommand(reproduction.smallest), "\n");
}

Attr FieldsOf(const std::optional<Reproduction>& reproduction) {
  if (!reproduction) return {};
  const auto& [folder, ops, smallest, smallest_ops, smallest_ranks] = *reproduction;
  if (smallest.empty()) return Attrs{{"folder", folder}, {"ops", ops}};
  return Attrs{{"folder", folder},
               {"ops", ops},
               {"smallest", smallest},
               {"smallest_ops", smallest_ops},
               {"smallest_ranks", smallest_ranks}};
}

}  // namespace

std::string BytesText(int64_t bytes) {
  constexpr const char* kUnits[] = {"B", "KiB", "MiB", "GiB", "TiB"};
  auto number = static_cast<double>(bytes);
  size_t unit = 0;
  for (; number >= 1024 && unit + 1 < std::size(kUnits); ++unit) number /= 1024;
  return absl::StrFormat("%.4g %s", number, kUnits[unit]);
}

std::string ShellWord(const std::string& word) {
  const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("/._-+", c); };
  return std::ranges::all_of(word, is_plain) ? word : "'" + absl::StrReplaceAll(word, {{"'", "'\\''"}}) + "'";
}

std::string ReplayCommand(const std::string& folder) { return "tandem replay " + ShellWord(folder); }

std::string Shrinkage(const Reproduction& reproduction) {
  return Str("shrunk from ", reproduction.ops, " ops to ", reproduction.smallest_ops, ", on ",
             reproduction.smallest_ranks, reproduction.smallest_ranks == 1 ? " rank" : " ranks");
}

std::string VerdictText(const CheckResult& result) {
  std::string text = Str(ToString(result.verdict), ": ", result.message, "\n");
  if (result.blame) {
    text += BlameText(*result.blame);
  } else if (result.verdict == Verdict::kSame && result.margin && !result.bit_exact) {
    text += Str("  margin: ", Margin(*result.margin), "\n");
  }
  if (result.unsharded && !result.blame) text += Str("  against the unsharded run: ", Margin(*result.unsharded), "\n");
  for (const std::string& note : result.notes) text += Str("  note: ", note, "\n");
  if (result.on.step_seconds > 0) text += CostTable(result.off, result.on);
  for (const std::string& violation : result.unmet) text += Str("  ", violation, "\n");
  if (result.reproduction) text += ReproductionText(*result.reproduction);
  return text + Str("  ", result.rule.empty() ? "" : result.rule + " rule, ", "seed ", result.seed, "\n");
}

Attrs VerdictFields(const CheckResult& result) {
  std::vector<Attrs> by_step;
  for (const ErrorPoint& point : result.by_step) by_step.push_back(FieldsOf(point));
  const bool has_costs = result.on.step_seconds > 0;
  return {{"verdict", ToString(result.verdict)},
          {"seed", result.seed},
          {"message", result.message},
          {"rule", Known(result.rule)},
          {"bit_exact", result.bit_exact},
          {"margin", FieldsOf(result.margin)},
          {"unsharded", FieldsOf(result.unsharded)},
          {"by_step", by_step},
          {"blame", FieldsOf(result.blame)},
          {"reproduction", FieldsOf(result.reproduction)},
          {"changed_passes", result.changed_passes},
          {"notes", result.notes},
          {"off", has_costs ? Attr(FieldsOf(result.off)) : Attr()},
          {"on", has_costs ? Attr(FieldsOf(result.on)) : Attr()},
          {"unmet", result.unmet}};
}

}  // namespace tandem::harness
