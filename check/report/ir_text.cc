#include "check/report/ir_text.h"

#include <algorithm>
#include <memory>
#include <unordered_map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"

namespace tandem::harness {
namespace {

using Lines = std::vector<std::string_view>;

constexpr int kContextLines = 2;

Lines LinesOf(const std::string& text) { return absl::StrSplit(text, '\n', absl::SkipEmpty()); }

void LeaveOutBulk(Op op, bool keeps_bodies) {
  constexpr int64_t kMostElements = 64;
  for (const auto& [name, value] : op.attrs()) {
    const bool is_large = value.kind() == Attr::Kind::kTensor && value.AsTensor().elements() > kMostElements;
    if (is_large || (value.kind() == Attr::Kind::kProgram && !keeps_bodies)) op.set(name.c_str(), "...");
  }
}

std::string Wrapped(std::string_view line, int most_rows) {
  constexpr size_t kWidth = 108;
  std::string text;
  for (; line.size() > kWidth; --most_rows) {
    size_t length = line.rfind(' ', kWidth);
    if (length < kWidth / 2 || length == std::string_view::npos) length = kWidth;
    while (length > 1 && (line[length] & 0xc0) == 0x80) --length;  // Not inside a UTF-8 character.
    text += line.substr(0, length);
    if (most_rows == 1) return text + " ...";
    text += "\n     ";
    line.remove_prefix(length);
  }
  return Str(text, line);
}

// The longest run of pairs of equal, unique lines that is in order in both texts.
std::vector<std::pair<int, int>> Anchors(const Lines& before, const Lines& after) {
  constexpr int kNone = -1;
  constexpr int kSeveral = -2;
  std::unordered_map<std::string_view, std::pair<int, int>> places;
  for (int i = 0; i < std::ssize(before); ++i) {
    const auto [entry, is_new] = places.try_emplace(before[i], i, kNone);
    if (!is_new) entry->second.first = kSeveral;
  }
  for (int j = 0; j < std::ssize(after); ++j) {
    if (const auto found = places.find(after[j]); found != places.end()) {
      found->second.second = found->second.second == kNone ? j : kSeveral;
    }
  }
  const auto partner = [&](int i) { return places.at(before[i]).first < 0 ? kNone : places.at(before[i]).second; };
  // For each length, the last line of the run that ends earliest.
  std::vector<int> ends;
  std::vector<int> previous(before.size(), kNone);
  for (int i = 0; i < std::ssize(before); ++i) {
    if (partner(i) < 0) continue;
    const auto place = std::ranges::lower_bound(ends, partner(i), {}, partner);
    if (place != ends.begin()) previous[i] = *(place - 1);
    (place == ends.end() ? ends.emplace_back() : *place) = i;
  }
  std::vector<std::pair<int, int>> anchors;
  for (int i = ends.empty() ? kNone : ends.back(); i != kNone; i = previous[i]) anchors.emplace_back(i, partner(i));
  return {anchors.rbegin(), anchors.rend()};
}

std::string ChangesWithContext(const std::vector<DiffLine>& lines) {
  std::string text;
  int last_shown = -1;
  for (int i = 0; i < std::ssize(lines); ++i) {
    const auto first = lines.begin() + std::max(0, i - kContextLines);
    const auto end = lines.begin() + std::min<int64_t>(std::ssize(lines), i + kContextLines + 1);
    if (std::all_of(first, end, [](const DiffLine& line) { return line.mark == ' '; })) continue;
    text += Str(std::exchange(last_shown, i) == i - 1 ? "" : "...\n", lines[i].mark, lines[i].text, "\n");
  }
  return text;
}

}  // namespace

Module WithoutBulk(const Module& module) {
  const Module copy = module.Clone();
  for (const Program program : copy.programs()) {
    for (const Op op : program.ops()) LeaveOutBulk(op, true);
  }
  return copy;
}

std::string Outline(const Module& module) { return WithoutBulk(module).ToText(); }

std::string LocationOf(Op op) {
  // New ops inherit the place in a text file too, which is not among an op's attributes.
  const InsertBefore cursor(op);
  return op.program().get<std::string>("loc", "");
}

std::string Excerpt(Op op) {
  const Module copy = op.program().module().Clone();
  for (const Program program : copy.programs()) {
    for (const Op each : program.ops()) {
      LeaveOutBulk(each, false);
      for (const char* name : {"loc", "scope", "role", "forward", "reason", "impl_type", "impl_idx"})
        each.set(name, {});
      for (const Value result : each.results()) {
        for (const char* name : {"global_shape", "offsets"}) result.set(name, {});
      }
    }
  }
  const std::string whole = copy.ToText();
  const Lines lines = LinesOf(whole);
  const bool in_main = op.program() == op.program().module().main();
  const auto heading = std::ranges::find(lines, in_main ? "main {" : "startup {");
  const std::vector<Op> ops = op.program().ops();
  const int64_t position = std::ranges::find(ops, op) - ops.begin();
  const int64_t end = std::min({std::ssize(ops), position + 2, lines.end() - heading - 1});
  std::string text;
  for (int64_t i = std::max<int64_t>(0, position - 1); i < end; ++i) {
    text += Str(i == position ? '>' : ' ', Wrapped(heading[i + 1].substr(1), i == position ? 3 : 1), "\n");
  }
  return text;
}

std::vector<DiffLine> DiffLines(const std::string& before, const std::string& after) {
  const Lines old_lines = LinesOf(before);
  const Lines new_lines = LinesOf(after);
  std::vector<std::pair<int, int>> anchors = Anchors(old_lines, new_lines);
  anchors.emplace_back(old_lines.size(), new_lines.size());
  std::vector<DiffLine> lines;
  int i = 0;
  int j = 0;
  for (auto [old_end, new_end] : anchors) {
    for (; i < old_end && j < new_end && old_lines[i] == new_lines[j]; ++i, ++j) {
      lines.push_back({' ', std::string(old_lines[i])});
    }
    while (old_end > i && new_end > j && old_lines[old_end - 1] == new_lines[new_end - 1]) {
      --old_end;
      --new_end;
    }
    for (; i < old_end; ++i) lines.push_back({'-', std::string(old_lines[i])});
    for (; j < new_end; ++j) lines.push_back({'+', std::string(new_lines[j])});
  }
  for (; i < std::ssize(old_lines); ++i) lines.push_back({' ', std::string(old_lines[i])});
  return lines;
}

void PrintPasses(const PassPrinting& printing, const std::function<void(const std::string&)>& print,
                 CompileOptions& options) {
  const auto before = std::make_shared<std::string>();
  options.before_pass = [=, next = options.before_pass](const PassReport& pass, const Module& module) {
    if (!pass.required && (printing.before || printing.diff)) *before = Outline(module);
    if (!pass.required && printing.before) print(Str("# Before the pass ", pass.name, "\n", *before));
    if (next) next(pass, module);
  };
  options.after_pass = [=, next = options.after_pass](const PassReport& pass, const Module& module) {
    if (next) next(pass, module);
    if (printing.time) print(absl::StrFormat("# The pass %s took %.3f ms\n", pass.name, pass.seconds * 1e3));
    if (pass.required || !(printing.after || printing.diff)) return;
    const std::string after = Outline(module);
    if (printing.after) print(Str("# After the pass ", pass.name, "\n", after));
    if (!printing.diff) return;
    print(Str("# The pass ", pass.name, pass.changed ? " changed this\n" : " changed nothing\n",
              ChangesWithContext(DiffLines(*before, after))));
  };
}

}  // namespace tandem::harness
