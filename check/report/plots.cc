#include "check/report/plots.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "check/report/html.h"

namespace tandem::harness::report {
namespace {

using absl::StrFormat;

constexpr double kWidth = 960;

std::string Svg(double top, double bottom, const char* label, const std::string& body) {
  return StrFormat("<svg viewBox='0 %g %g %g' role='img' aria-label='%s'>%s</svg>\n", top, kWidth, bottom - top, label,
                   body);
}

std::string Label(double x, double y, const char* anchor, const std::string& text) {
  return StrFormat("<text x='%.1f' y='%.1f' text-anchor='%s'>%s</text>", x, y, anchor, Escape(text));
}

std::string Line(const char* style, double x1, double y1, double x2, double y2) {
  return StrFormat("<line class='%s' x1='%.1f' y1='%.1f' x2='%.1f' y2='%.1f'/>", style, x1, y1, x2, y2);
}

// Without its middle, as names often differ only at the end. It is cut between the characters of UTF-8.
std::string Shortened(const std::string& text, size_t longest) {
  if (text.size() <= longest) return text;
  const auto boundary = [&](size_t at) {
    while (at > 0 && (text[at] & 0xc0) == 0x80) --at;
    return at;
  };
  return text.substr(0, boundary(longest / 5)) + "…" + text.substr(boundary(text.size() - longest * 4 / 5));
}

// Powers of ten, with a row below them for zero, and one above for what is not finite.
class LogAxis {
 public:
  static constexpr double kInfiniteY = 14;
  static constexpr double kZeroY = 220;

  explicit LogAxis(const std::vector<ErrorPoint>& points) {
    for (const ErrorPoint& point : points) {
      for (const double value : {point.error, point.bound}) {
        has_infinite_ |= !std::isfinite(value);
        if (value <= 0 || !std::isfinite(value)) continue;
        low_ = std::min(low_, static_cast<int>(std::floor(std::log10(value))));
        high_ = std::max(high_, static_cast<int>(std::floor(std::log10(value))) + 1);
      }
    }
  }

  bool is_all_zero() const { return low_ > high_ && !has_infinite_; }

  double Y(double value) const {
    if (!std::isfinite(value)) return kInfiniteY;
    return value <= 0 ? kZeroY : YOfPower(std::log10(value));
  }

  std::string Grid(double left) const {
    const auto row = [&](double y, const std::string& label) {
      return Line("grid", left, y, kWidth, y) + Label(left - 8, y + 4, "end", label);
    };
    std::string grid = row(kZeroY, "0") + (has_infinite_ ? row(kInfiniteY, "NaN, ∞") : "");
    for (int power = low_; power <= high_; power += 1 + (high_ - low_) / 8)
      grid += row(YOfPower(power), Str("1e", power));
    return grid;
  }

 private:
  double YOfPower(double power) const {
    const double top = has_infinite_ ? kInfiniteY + 24 : kInfiniteY;
    const double bottom = kZeroY - 24;
    return bottom - (bottom - top) * (power - low_) / (high_ - low_);
  }

  int low_ = 400;
  int high_ = -400;
  bool has_infinite_ = false;
};

std::vector<ErrorPoint> WorstOfNeighbours(const std::vector<ErrorPoint>& points) {
  constexpr size_t kMostColumns = 300;
  const size_t stride = (points.size() + kMostColumns - 1) / kMostColumns;
  std::vector<ErrorPoint> columns;
  for (size_t i = 0; i < points.size(); ++i) {
    if (i % stride == 0) columns.push_back(points[i]);
    if (Severity(points[i]) > Severity(columns.back())) columns.back() = points[i];
  }
  return columns;
}

// Gives columns that are at least `stride` apart. Those over their bounds come first, from the left.
std::vector<size_t> LabelledColumns(const std::vector<ErrorPoint>& columns, size_t stride) {
  std::vector<size_t> chosen;
  for (const bool must_fail : {true, false}) {
    for (size_t i = 0; i < columns.size(); ++i) {
      const auto is_near = [&](size_t other) { return std::max(i, other) - std::min(i, other) < stride; };
      if ((!must_fail || Severity(columns[i]) > 1) && std::ranges::none_of(chosen, is_near)) chosen.push_back(i);
    }
  }
  return chosen;
}

std::string Tooltip(const ErrorPoint& point) {
  return Str(point.name, point.op.empty() ? "" : " = " + point.op, point.rank < 0 ? "" : Str(", rank ", point.rank),
             point.step < 0 ? "" : Str(", step ", point.step), "\nerror ", Number(point.error), ", bound ",
             Number(point.bound), point.test.empty() ? "" : " (" + point.test + ")");
}

// In seconds from the start of the step.
struct Span {
  double start;
  double end;
  std::string category;
  std::string name;
};

struct Step {
  double seconds = 0;
  std::map<std::string, std::vector<Span>> tracks;
};

Step LastStep(const std::vector<Attrs>& events) {
  int64_t origin = INT64_MIN;
  for (const Attrs& event : events) {
    if (event.get<std::string>("category") == "step") origin = std::max(origin, event.get<int64_t>("start"));
  }
  Step step;
  for (const Attrs& event : events) {
    if (origin == INT64_MIN || event.get<int64_t>("start") < origin) continue;
    const auto seconds = [&](const char* key) { return static_cast<double>(event.get<int64_t>(key) - origin) * 1e-9; };
    const Span span{seconds("start"), seconds("end"), event.get<std::string>("category"),
                    Str(event.get<std::string>("name"), " ", event.get<std::string>("detail", ""))};
    step.seconds = std::max(step.seconds, span.end);
    if (span.category != "step") step.tracks[event.get<std::string>("track")].push_back(span);
  }
  return step;
}

// Spans shorter than `resolution` join the next, and the longest of them gives its name and colour.
std::string Bars(std::vector<Span> spans, double left, double y, double scale, double resolution) {
  std::stable_sort(spans.begin(), spans.end(), [](const Span& a, const Span& b) { return a.start < b.start; });
  std::string bars;
  for (size_t first = 0, next = 0; first < spans.size(); first = next) {
    const double start = spans[first].start;
    const Span* longest = &spans[first];
    double end = start;
    do {
      if (spans[next].end - spans[next].start > longest->end - longest->start) longest = &spans[next];
      end = std::max(end, spans[next++].end);
    } while (next < spans.size() && spans[next].end < start + resolution);
    const std::string others = next - first == 1 ? "" : Str(", and ", next - first - 1, " more");
    bars += StrFormat("<rect class='%s' x='%.1f' y='%g' width='%.1f' height='16'><title>%s: %s%s</title></rect>",
                      Escape(longest->category), left + start * scale, y, std::max((end - start) * scale, 0.5),
                      Escape(Shortened(longest->name, 120)), Duration(longest->end - longest->start), others);
  }
  return bars;
}

}  // namespace

double Severity(const ErrorPoint& point) { return std::isnan(point.share()) ? INFINITY : point.share(); }

std::string ErrorPlot(const std::vector<ErrorPoint>& points, bool by_step) {
  constexpr double kLeft = 60;
  const std::vector<ErrorPoint> columns = WorstOfNeighbours(points);
  const LogAxis axis(columns);
  const double pitch = (kWidth - kLeft) / static_cast<double>(columns.size());
  const double reach = std::min(pitch / 2, 40.0);
  const auto label_stride = static_cast<size_t>(std::ceil((by_step ? 40 : 260) / pitch));
  std::string body = axis.Grid(kLeft);
  for (size_t i = 0; i < columns.size(); ++i) {
    const ErrorPoint& point = columns[i];
    const double x = kLeft + pitch * (static_cast<double>(i) + 0.5);
    const double bound = axis.Y(point.bound);
    const double error = axis.Y(point.error);
    body += Str("<g><title>", Escape(Tooltip(point)), "</title>", Line("stem", x, bound, x, error),
                Line("bound", x - reach, bound, x + reach, bound),
                StrFormat("<circle class='%s' cx='%.1f' cy='%.1f' r='%.1f'/></g>",
                          Severity(point) > 1 ? "over" : "within", x, error, std::clamp(pitch / 2.5, 2.0, 5.0)));
  }
  for (const size_t i : LabelledColumns(columns, label_stride)) {
    const double x = kLeft + pitch * (static_cast<double>(i) + 0.5);
    const double y = LogAxis::kZeroY + 22;
    if (by_step) {
      body += Label(x, y, "middle", Str(columns[i].step));
    } else {
      body += Line("grid", x, LogAxis::kZeroY + 4, x, y - 12) +
              Label(std::clamp(x, 90.0, kWidth - 90), y, "middle", Shortened(columns[i].name, 26));
    }
  }
  // Failing tensors may lie too close together for the axis to name them all.
  constexpr size_t kMostListed = 12;
  std::vector<std::string> failing;
  for (const ErrorPoint& point : points) {
    if (!by_step && Severity(point) > 1) failing.push_back(point.name);
  }
  double bottom = LogAxis::kZeroY + 30;
  for (size_t i = 0; i < std::min(failing.size(), kMostListed); ++i, bottom += 16) {
    const size_t rest = i + 1 == kMostListed ? failing.size() - kMostListed : 0;
    body += Label(kLeft, bottom + 10, "start",
                  Str("over its bound: ", Shortened(failing[i], 100), rest == 0 ? "" : Str(", and ", rest, " more")));
  }
  return Svg(axis.is_all_zero() ? LogAxis::kZeroY - 16 : 0, bottom,
             by_step ? "error and bound by step" : "error and bound by op", body);
}

std::string Timelines(const std::vector<std::vector<Attrs>>& off, const std::vector<std::vector<Attrs>>& on) {
  constexpr double kLeft = 250;
  constexpr double kSpan = kWidth - kLeft - 30;
  constexpr double kRow = 20;
  constexpr int kTicks = 5;
  const size_t ranks = std::max(off.size(), on.size());
  std::vector<Step> steps;
  double seconds = 0;
  for (size_t rank = 0; rank < ranks; ++rank) {
    for (const auto* side : {&off, &on}) {
      steps.push_back(rank < side->size() ? LastStep((*side)[rank]) : Step());
      seconds = std::max(seconds, steps.back().seconds);
    }
  }
  if (seconds == 0) return "";
  const double scale = kSpan / seconds;
  const double resolution = std::max(1.0, static_cast<double>(ranks) / 8) / scale;
  std::string rows;
  double y = 22;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (i % 2 == 0) rows += Label(0, y + 12, "start", Str("rank ", i / 2));
    if (!steps[i].tracks.empty()) rows += Label(60, y + 12, "start", i % 2 == 0 ? "passes off" : "passes on");
    for (const auto& [track, spans] : steps[i].tracks) {
      rows += Label(kLeft - 8, y + 12, "end", Shortened(track, 16)) + Bars(spans, kLeft, y, scale, resolution);
      y += kRow;
    }
    y += i % 2 == 0 ? 2 : kRow * 0.75;
  }
  std::string grid;
  for (int tick = 0; tick <= kTicks; ++tick) {
    const double x = kLeft + kSpan * tick / kTicks;
    grid += Line("grid", x, 16, x, y) + Label(x, 11, "middle", Duration(seconds * tick / kTicks));
  }
  return Svg(0, y, "the timeline of each rank", grid + rows);
}

}  // namespace tandem::harness::report
