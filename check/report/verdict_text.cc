#include "check/report/verdict_text.h"

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace tandem::harness {
namespace {

// The JSON and the report have all of them.
constexpr size_t kMostBranchesShown = 3;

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
                         point.name, point.rank,
                         !point.situation.empty() ? "in " + point.situation
                         : point.step < 0         ? "at startup"
                                                  : Str("at step ", point.step));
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
  const std::string op = Str(blame.op, blame.scope.empty() ? "" : " in " + blame.scope,
                             blame.location.empty() ? "" : " at " + blame.location, ", on rank ", blame.rank);
  const std::string when = blame.step < 0 ? " at startup" : Str(" at step ", blame.step);
  // A fault that was found without running, such as a race in a framework's graph, has no tensor that differs.
  text += blame.tensor.empty() ? Str("  at fault: ", op, "\n")
                               : Str("  first to differ: '", blame.tensor, "', from ", op, when, "\n");
  if (blame.element) text += Str("  worst element: ", *blame.element, " went from ", blame.off, " to ", blame.on, "\n");
  return text + Listing("before", blame.ir_before) + Listing("after", blame.ir_after);
}

// The JSON leaves out what is unknown, which a message has as an empty string or as -1.
template <class Message>
Attrs KnownFields(const Message& message, std::initializer_list<std::string_view> left_out = {}) {
  Attrs fields;
  for (const auto& [name, value] : internal::MessageToAttr(message).AsDict()) {
    if (value != Attr("") && value != Attr(-1) && std::ranges::count(left_out, name) == 0) fields.set(name, value);
  }
  return fields;
}

Attrs FieldsOf(const ErrorPoint& point) {
  Attrs fields = KnownFields(point, {"name"});
  fields.set("tensor", point.name);
  fields.set("share", point.share());
  return fields;
}

std::string ReproductionText(const Reproduction& reproduction) {
  const std::string text = Str("  to repeat it: ", ReplayCommand(reproduction.folder), "\n");
  if (reproduction.smallest.empty()) return text;
  return Str(text, "  ", Shrinkage(reproduction), ": ", ReplayCommand(reproduction.smallest), "\n");
}

std::string FuzzText(const FuzzSummary& fuzz, bool is_fault) {
  std::string text =
      Str("  ", fuzz.cases, fuzz.cases == 1 ? " case" : " cases", " in ", std::round(fuzz.seconds * 10) / 10, " s, ",
          std::llround(static_cast<double>(fuzz.cases) / fuzz.seconds), " a second",
          is_fault ? "; the last one failed\n" : "\n");
  for (const auto& [pass, count] : fuzz.fired) {
    text += Str("  ", pass, " fired in ", count.AsInt(), " (", 100 * count.AsInt() / fuzz.cases, "%)\n");
  }
  if (fuzz.skipped == 0) return text;
  return Str(text, "  ", fuzz.skipped,
             " could not run even without the passes. The first: ", FirstLine(fuzz.first_skip), "\n");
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
  if (!result.situation.empty()) text += Str("  situation: ", result.situation, "\n");
  if (result.blame) {
    text += BlameText(*result.blame);
  } else if (result.verdict == Verdict::kSame && result.margin && !result.bit_exact) {
    text += Str("  margin: ", Margin(*result.margin), "\n");
  }
  if (result.unsharded && !result.blame) text += Str("  against the unsharded run: ", Margin(*result.unsharded), "\n");
  if (!result.covered.empty()) text += Str("  situations: ", absl::StrJoin(result.covered, ", "), "\n");
  for (const std::string& gap : result.not_covered) text += Str("  not covered: ", gap, "\n");
  for (size_t i = 0; i < std::min(result.one_sided.size(), kMostBranchesShown); ++i) {
    const size_t rest = i + 1 == kMostBranchesShown ? result.one_sided.size() - kMostBranchesShown : 0;
    text += Str("  not covered: ", result.one_sided[i], rest == 0 ? "" : Str(", nor did ", rest, " more"), "\n");
  }
  for (const std::string& note : result.notes) text += Str("  note: ", note, "\n");
  if (result.on.step_seconds > 0) text += CostTable(result.off, result.on);
  for (const std::string& violation : result.unmet) text += Str("  ", violation, "\n");
  if (result.reproduction) text += ReproductionText(*result.reproduction);
  return text + Str("  ", result.rule.empty() ? "" : result.rule + " rule, ", "seed ", result.seed, "\n") +
         (result.fuzz ? FuzzText(*result.fuzz, IsFault(result)) : "");
}

Attrs VerdictFields(const CheckResult& result) {
  Attrs fields = KnownFields(result, {"by_op", "ir_before", "ir_after", "timeline_off", "timeline_on", "fuzz", "text"});
  fields.set("verdict", ToString(result.verdict));
  if (result.margin) fields.set("margin", FieldsOf(*result.margin));
  if (result.unsharded) fields.set("unsharded", FieldsOf(*result.unsharded));
  std::vector<Attrs> by_step(result.by_step.size());
  std::ranges::transform(result.by_step, by_step.begin(), FieldsOf);
  fields.set("by_step", by_step);
  if (const std::optional<Blame>& blame = result.blame) {
    Attrs own = KnownFields(*blame, {"element", "off", "on"});
    if (blame->element) own.set("worst", Attrs{{"index", *blame->element}, {"off", blame->off}, {"on", blame->on}});
    fields.set("blame", own);
  }
  if (const auto& reproduction = result.reproduction; reproduction && reproduction->smallest.empty()) {
    fields.set("reproduction", KnownFields(*reproduction, {"smallest_ops", "smallest_ranks"}));
  }
  for (const char* cost : {"off", "on"}) {
    if (result.on.step_seconds == 0) fields.set(cost, {});
  }
  for (const auto& [name, value] : result.fuzz ? KnownFields(*result.fuzz) : Attrs()) fields.set(name, value);
  return fields;
}

}  // namespace tandem::harness
