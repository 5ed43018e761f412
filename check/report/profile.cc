#include "check/report/profile.h"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include "absl/strings/str_format.h"
#include "io/json.h"

namespace tandem::harness {
namespace {

// Categories and their rows. Where several are busy at once, the instant goes to the first; so the last row is left
// with the executor's own overhead.
constexpr std::pair<std::string_view, std::string_view> kItems[] = {
    {"kernel", "kernels"},        {"communication", "communication"}, {"copy", "copies"},
    {"allocation", "allocation"}, {"planning", "planning"},           {"step", "steps"}};
constexpr size_t kItemCount = std::size(kItems);

struct Total {
  int64_t nanoseconds = 0;
  int64_t count = 0;

  void Add(const Attrs& event) {
    nanoseconds += event.get<int64_t>("end") - event.get<int64_t>("start");
    ++count;
  }
};

size_t ItemOf(const Attrs& event) {
  const auto category = event.get<std::string>("category");
  return std::find_if(kItems, kItems + kItemCount - 1, [&](const auto& item) { return item.first == category; }) -
         kItems;
}

void AddNormalised(const std::vector<Attrs>& events, std::array<int64_t, kItemCount>& normalised) {
  // The time, +1 or -1, and the item.
  std::vector<std::tuple<int64_t, int, size_t>> edges;
  for (const Attrs& event : events) {
    edges.emplace_back(event.get<int64_t>("start"), 1, ItemOf(event));
    edges.emplace_back(event.get<int64_t>("end"), -1, ItemOf(event));
  }
  std::sort(edges.begin(), edges.end());
  std::array<int, kItemCount> busy = {};
  int64_t previous = 0;
  for (const auto& [time, change, item] : edges) {
    const size_t owner = std::find_if(busy.begin(), busy.end(), [](int count) { return count > 0; }) - busy.begin();
    if (owner < kItemCount) normalised[owner] += time - previous;
    busy[item] += change;
    previous = time;
  }
}

}  // namespace

std::string TraceJson(const std::vector<Outcome>& ranks) {
  int64_t origin = INT64_MAX;
  for (const Outcome& rank : ranks) {
    for (const Attrs& event : rank.profile) origin = std::min(origin, event.get<int64_t>("start"));
  }
  const auto microseconds = [](int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1000; };
  std::vector<Attrs> trace;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const auto name = [&](const char* what, size_t thread, const std::string& text) {
      trace.push_back({{"ph", "M"}, {"name", what}, {"pid", rank}, {"tid", thread}, {"args", Attrs{{"name", text}}}});
    };
    name("process_name", 0, Str("rank ", rank));
    std::map<std::string, size_t> tracks;
    for (const Attrs& event : ranks[rank].profile) {
      const auto [track, is_new] = tracks.try_emplace(event.get<std::string>("track"), tracks.size() + 1);
      if (is_new) name("thread_name", track->second, track->first);
      const auto start = event.get<int64_t>("start");
      trace.push_back({{"ph", "X"},
                       {"name", event.attr("name")},
                       {"cat", event.attr("category")},
                       {"pid", rank},
                       {"tid", track->second},
                       {"ts", microseconds(start - origin)},
                       {"dur", microseconds(event.get<int64_t>("end") - start)},
                       {"args", Attrs{{"detail", event.attr("detail")}}}});
    }
  }
  return io::ToJson(Attrs{{"traceEvents", trace}}) + "\n";
}

std::string StatisticsJson(const std::vector<Outcome>& ranks) {
  std::array<Total, kItemCount> totals;
  std::array<int64_t, kItemCount> normalised = {};
  for (const Outcome& rank : ranks) {
    for (const Attrs& event : rank.profile) totals[ItemOf(event)].Add(event);
    AddNormalised(rank.profile, normalised);
  }
  std::vector<Attrs> rows;
  for (size_t item = 0; item < kItemCount; ++item) {
    rows.push_back({{"statistical item", kItems[item].second},
                    {"total time(ns)", totals[item].nanoseconds},
                    {"total number of times", totals[item].count},
                    {"normalization time(ns)", normalised[item]}});
  }
  return io::ToJson(rows, 2) + "\n";
}

std::string OpTable(const std::vector<Outcome>& ranks) {
  std::map<std::string, Total> by_name;
  Total all;
  for (const Outcome& rank : ranks) {
    for (const Attrs& event : rank.profile) {
      if (event.get<std::string>("track") == "executor") continue;
      by_name[event.get<std::string>("name")].Add(event);
      all.Add(event);
    }
  }
  std::vector<std::pair<std::string, Total>> rows(by_name.begin(), by_name.end());
  std::stable_sort(rows.begin(), rows.end(),
                   [](const auto& a, const auto& b) { return a.second.nanoseconds > b.second.nanoseconds; });
  std::string table = absl::StrFormat("%-28s %10s %12s %7s\n", "op, over all ranks", "calls", "ms", "share");
  for (const auto& [name, total] : rows) {
    const auto time = static_cast<double>(total.nanoseconds);
    absl::StrAppendFormat(&table, "%-28s %10d %12.3f %6.1f%%\n", name, total.count, time / 1e6,
                          100 * time / static_cast<double>(std::max<int64_t>(1, all.nanoseconds)));
  }
  table += '\n';
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    table += Str("rank ", rank, ": peak memory ", ranks[rank].peak_tensor_bytes, " bytes of tensors, ",
                 ranks[rank].peak_rss_bytes, " bytes resident\n");
  }
  return table;
}

}  // namespace tandem::harness
