#include "check/report/report.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "check/report/html.h"
#include "check/report/ir_text.h"
#include "check/report/plots.h"
#include "check/report/verdict_text.h"

namespace tandem::harness::report {
namespace {

using Cells = std::vector<std::string>;

constexpr const char* kHead = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --soft: #8882; --faint: #80858c;
  --good: #1a8549; --bad: #d23b33; --amber: #b97a00; --blue: #3b7dd8; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 960px; margin: 2em auto; padding: 0 1em; }
h1 { font-size: 1.5em; overflow-wrap: anywhere; }
h1 b { color: white; background: var(--bad); padding: .1em .5em; margin-right: .3em; border-radius: 6px; }
h1 .same { background: var(--good); }
h1 .untested { background: var(--amber); }
h2 { font-size: 1.15em; margin-top: 2em; border-bottom: 1px solid var(--soft); }
h3 { font-size: 1em; margin-bottom: .3em; }
pre, .diff { font: 12.5px/1.45 ui-monospace, monospace; white-space: pre-wrap; overflow-wrap: anywhere; }
pre { background: var(--soft); padding: .8em; border-radius: 6px; }
table { border-collapse: collapse; margin: .8em 0; }
th, td { text-align: left; vertical-align: top; padding: .15em 1.5em .15em 0; overflow-wrap: anywhere; }
th, summary, .hint { color: var(--faint); font-weight: normal; }
th { overflow-wrap: normal; }
summary { cursor: pointer; }
.diff { max-height: 45em; overflow: auto; border: 1px solid var(--soft); border-radius: 6px; padding: .5em; }
.diff div, del, ins { display: block; text-decoration: none; padding-left: 4em; text-indent: -4em; }
del { background: #d23b3326; }
ins { background: #1a854926; }
svg { width: 100%; }
text { font-size: 12px; fill: var(--faint); }
.grid { stroke: var(--soft); }
.stem { stroke: #8885; }
.bound { stroke: var(--amber); stroke-width: 2; color: var(--amber); }
.within, .kernel { fill: var(--blue); color: var(--blue); }
.over { fill: var(--bad); color: var(--bad); }
.communication { fill: #e8842c; color: #e8842c; }
.copy { fill: var(--good); color: var(--good); }
.planning, .allocation { fill: #9a6fd0; color: #9a6fd0; }
</style>
)";

std::string Element(const char* tag, std::string_view text) { return Str("<", tag, ">", Escape(text), "</", tag, ">"); }

std::string Section(const char* title, const std::string& body) {
  return body.empty() ? "" : Str(Element("h2", title), "\n", body, "\n");
}

// `markup` is no name of the user's.
std::string Hint(const char* markup) { return Str("<p class='hint'>", markup, "</p>\n"); }

std::string Table(const Cells& heads, const std::vector<Cells>& rows) {
  std::string table = "<table><tr>";
  for (const std::string& head : heads) table += Element("th", head);
  for (const Cells& row : rows) {
    table += "</tr>\n<tr>";
    for (const std::string& cell : row) table += Element("td", cell);
  }
  return table + "</tr></table>\n";
}

// Leaves out what is empty.
std::string Facts(const std::vector<std::pair<const char*, std::string>>& facts) {
  std::string table = "<table>";
  for (const auto& [name, value] : facts) {
    if (!value.empty()) table += Str("<tr>", Element("th", name), Element("td", value), "</tr>\n");
  }
  return table + "</table>\n";
}

std::string IfKnown(int64_t number) { return number < 0 ? "" : Str(number); }

std::string Margin(const std::optional<ErrorPoint>& point) {
  if (!point || point->bound == 0) return "";
  return Str(Number(point->share()), " of the bound '", point->test, "', for ", point->name);
}

std::string Summary(const Request& options, const CheckResult& result) {
  std::string notes;
  for (const auto* list : {&result.unmet, &result.notes}) {
    for (const std::string& note : *list) notes += Element("li", note);
  }
  for (const auto* list : {&result.not_covered, &result.one_sided}) {
    for (const std::string& gap : *list) notes += Element("li", "Not covered: " + gap);
  }
  return Element("pre", result.message) + (notes.empty() ? "" : "<ul>" + notes + "</ul>") +
         Facts({{"passes", absl::StrJoin(options.passes, "  ")},
                {"on top of", absl::StrJoin(options.base_passes, "  ")},
                {"pipeline", options.optimize ? "-O" : ""},
                {"changed the program", absl::StrJoin(result.changed_passes, ", ")},
                {"against", options.against},
                {"mesh", options.mesh.empty() && options.ranks > 0 ? Str("dp=", options.ranks) : options.mesh},
                {"device", options.device},
                {"seed", Str(result.seed)},
                {"situation", result.situation},
                {"situations", absl::StrJoin(result.covered, ", ")},
                {"rule", result.rule},
                {"margin", Margin(result.margin)},
                {"against the unsharded run", Margin(result.unsharded)}});
}

std::string Culprit(const Blame& blame) {
  std::string html = Facts(
      {{"pass", blame.pass},
       {"op", blame.op},
       {"tensor", blame.tensor},
       {"scope", blame.scope},
       {"source", blame.location},
       {"rank", IfKnown(blame.rank)},
       {"step", IfKnown(blame.step)},
       {"worst element",
        blame.element ? Str(*blame.element, ": ", blame.off, " without the passes, ", blame.on, " with them") : ""}});
  if (!blame.ir_before.empty()) html += Element("h3", "Before the pass") + Element("pre", blame.ir_before);
  if (!blame.ir_after.empty()) html += Element("h3", "After it") + Element("pre", blame.ir_after);
  return html;
}

std::string Replays(const Reproduction& reproduction) {
  std::string html = Element("pre", ReplayCommand(reproduction.folder));
  if (reproduction.smallest.empty()) return html;
  return Str(html, Element("p", Str("It was ", Shrinkage(reproduction), ":")),
             Element("pre", ReplayCommand(reproduction.smallest)));
}

std::string WorstTensors(std::vector<ErrorPoint> points) {
  constexpr size_t kMostRows = 8;
  std::erase_if(points, [](const ErrorPoint& point) { return point.error == 0; });
  if (points.empty()) return "";
  std::stable_sort(points.begin(), points.end(),
                   [](const auto& a, const auto& b) { return Severity(a) > Severity(b); });
  points.resize(std::min(points.size(), kMostRows));
  std::vector<Cells> rows;
  rows.reserve(points.size());
  for (const ErrorPoint& point : points) {
    rows.push_back({point.name, point.op, IfKnown(point.rank), IfKnown(point.step), Number(point.error),
                    Number(point.bound), point.bound == 0 ? "must be equal" : Number(point.share()), point.test});
  }
  return Table({"worst tensors", "op", "rank", "step", "error", "bound", "error ÷ bound", "test"}, rows);
}

std::string Errors(const CheckResult& result) {
  if (result.by_step.empty() && result.by_op.empty()) return Hint("Nothing was compared.");
  std::string html = Hint(
      "<span class='bound'>━</span> bound &emsp;<span class='within'>●</span> error within it &emsp;"
      "<span class='over'>●</span> error over it. A bound of 0 asks for equality. Point at a mark for its figures.");
  if (!result.by_step.empty()) html += Element("h3", "By step: its worst tensor") + ErrorPlot(result.by_step, true);
  if (!result.by_op.empty()) html += Element("h3", "By op, in the program's order") + ErrorPlot(result.by_op, false);
  return html + WorstTensors(result.by_op);
}

std::string Bytes(double bytes) { return BytesText(static_cast<int64_t>(bytes)); }
std::string Count(double count) { return Str(static_cast<int64_t>(count)); }

template <class Figure>
Cells Change(const std::string& name, Figure off, Figure on, std::string (*format)(double)) {
  const auto before = static_cast<double>(off);
  const auto after = static_cast<double>(on);
  const bool has_ratio = before != after && before != 0;
  return {name, format(before), format(after), has_ratio ? absl::StrFormat("%+.1f%%", (after / before - 1) * 100) : ""};
}

std::string Gains(const Cost& off, const Cost& on) {
  if (off.ops == 0 && on.ops == 0) return "";
  if (on.ops == 0 && on.step_seconds == 0) return Hint("The side with the passes did not run.");
  std::vector<Cells> totals = {Change("ops", off.ops, on.ops, Count),
                               Change("collectives", off.collectives, on.collectives, Count),
                               Change("bytes sent", off.bytes_sent, on.bytes_sent, Bytes),
                               Change("peak memory", off.peak_bytes, on.peak_bytes, Bytes)};
  if (off.step_seconds > 0 && on.step_seconds > 0) {
    // A few steps are too few to tell a change in time from noise.
    totals.push_back({"fastest of a few steps", Duration(off.step_seconds), Duration(on.step_seconds), ""});
  }
  std::set<std::string> names;
  for (const Cost* cost : {&off, &on}) {
    for (const auto& [name, count] : cost->op_counts) names.insert(name);
  }
  for (const std::string& name : names) {
    if (off.count(name) != on.count(name))
      totals.push_back(Change(name + " ops", off.count(name), on.count(name), Count));
  }
  return Table({"a step of the largest rank", "passes off", "passes on", "change"}, totals);
}

std::string Times(const CheckResult& result) {
  const std::string picture = Timelines(result.timeline_off, result.timeline_on);
  if (picture.empty()) return Hint("No step was timed.");
  return Hint(
             "Each rank's last step. <span class='kernel'>■</span> kernel &emsp;<span class='communication'>■</span> "
             "communication, with its wait &emsp;<span class='copy'>■</span> copy &emsp;"
             "<span class='planning'>■</span> planning and allocation") +
         picture;
}

// Unchanged lines far from a change are folded away.
std::string Diff(const std::string& before, const std::string& after) {
  constexpr size_t kContext = 3;
  constexpr size_t kMostLines = 30'000;
  if (before.empty() || after.empty()) return Hint("There are not two programs to compare.");
  if (before == after) return Hint("The two programs are the same.");
  const std::vector<DiffLine> lines = DiffLines(before, after);
  const auto range = [&](size_t begin, size_t end) {
    std::string html;
    for (size_t i = begin; i < end; ++i) {
      const char mark = lines[i].mark;
      html += Element(mark == '-' ? "del" : mark == '+' ? "ins" : "div", Str(mark, " ", lines[i].text));
    }
    return html;
  };
  std::string html;
  size_t next = 0;
  for (size_t shown = 0; next < lines.size() && shown < kMostLines;) {
    size_t end = next;
    while (end < lines.size() && lines[end].mark == ' ') ++end;
    if (end - next <= 3 * kContext) {
      end = std::max(end, next + 1);
      html += range(next, end);
      shown += end - next;
    } else {
      const bool fits = lines.size() <= kMostLines;
      html += Str(range(next, next + kContext), "<details><summary>", end - next - 2 * kContext,
                  " unchanged lines</summary>", fits ? range(next + kContext, end - kContext) : "(left out)",
                  "</details>", range(end - kContext, end));
      shown += 2 * kContext;
    }
    next = end;
  }
  if (next < lines.size()) html += Element("div", Str("… and ", lines.size() - next, " more lines; see tandem opt"));
  return "<div class='diff'>" + html + "</div>";
}

}  // namespace

std::string HtmlReport(const Request& options, const CheckResult& result) {
  const std::string verdict = ToString(result.verdict);
  return Str(kHead, Element("title", Str("Tandem: ", verdict, " ", options.model)), "\n<h1><b class='", verdict, "'>",
             verdict, "</b> ", Escape(options.model), "</h1>\n", Summary(options, result),
             Section("Where the two sides part", result.blame ? Culprit(*result.blame) : ""),
             Section("To repeat it", result.reproduction ? Replays(*result.reproduction) : ""),
             Section("Error against bound", Errors(result)),
             Section("What the passes bought", Gains(result.off, result.on)), Section("Timelines", Times(result)),
             Section("The program, before and after", Diff(result.ir_before, result.ir_after)), "</html>\n");
}

}  // namespace tandem::harness::report
