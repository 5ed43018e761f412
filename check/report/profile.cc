#include "check/report/profile.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <tuple>

#include "absl/strings/str_format.h"
#include "io/file.h"
#include "io/json.h"

namespace tandem::harness {
namespace {

// Categories and their rows. Where several are busy at once, the instant goes to the first; so the last row is left
// with the executor's own overhead.
constexpr std::pair<std::string_view, std::string_view> kItems[] = {
    {"kernel", "kernels"},        {"communication", "communication"}, {"copy", "copies"},
    {"allocation", "allocation"}, {"planning", "planning"},           {"step", "steps"}};

size_t ItemOf(const Attrs& event) {
  const auto category = event.get<std::string>("category");
  return std::find_if(kItems, std::end(kItems) - 1, [&](const auto& item) { return item.first == category; }) - kItems;
}

std::string NameEvent(const char* what, size_t rank, size_t thread, const std::string& text) {
  return io::ToJson(
      Attrs{{"ph", "M"}, {"name", what}, {"pid", rank}, {"tid", thread}, {"args", Attrs{{"name", text}}}});
}

}  // namespace

void Profile::Total::Add(const Attrs& event) {
  nanoseconds += event.get<int64_t>("end") - event.get<int64_t>("start");
  ++count;
}

Profile::Profile(std::string folder, std::string statistics_file, int ranks)
    : folder_(std::move(folder)), statistics_file_(std::move(statistics_file)), tracks_(ranks) {
  static_assert(std::size(kItems) == kItemCount);
  if (folder_.empty()) return;
  std::string start = R"({"traceEvents":[)";
  for (int rank = 0; rank < ranks; ++rank)
    start += (rank == 0 ? "" : ",") + NameEvent("process_name", rank, 0, Str("rank ", rank));
  io::WriteFile(partial_trace(), {start});
}

Profile::~Profile() {
  if (!folder_.empty()) std::remove(partial_trace().c_str());
}

void Profile::AddStep(const std::vector<std::vector<Attrs>>& events_by_rank) {
  if (!folder_.empty()) AppendToTrace(events_by_rank);
  for (const std::vector<Attrs>& events : events_by_rank) {
    for (const Attrs& event : events) {
      totals_[ItemOf(event)].Add(event);
      if (event.get<std::string>("track") != "executor") by_op_[event.get<std::string>("name")].Add(event);
    }
    AddNormalised(events);
  }
}

void Profile::Finish(const std::vector<Outcome>& ranks) {
  if (!statistics_file_.empty()) io::WriteFile(statistics_file_, {StatisticsJson()});
  if (folder_.empty()) return;
  io::AppendToFile(partial_trace(), {"]}\n"});
  io::ReplaceFile(folder_ + "/trace.json",
                  [&](const std::string& path) { std::filesystem::rename(partial_trace(), path); });
  io::WriteFile(folder_ + "/statistics.json", {StatisticsJson()});
  io::WriteFile(folder_ + "/ops.txt", {OpTable(ranks)});
}

void Profile::AddNormalised(const std::vector<Attrs>& events) {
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
    if (owner < kItemCount) normalised_[owner] += time - previous;
    busy[item] += change;
    previous = time;
  }
}

void Profile::AppendToTrace(const std::vector<std::vector<Attrs>>& events_by_rank) {
  for (const std::vector<Attrs>& events : events_by_rank) {
    for (const Attrs& event : events) origin_ = std::min(origin_, event.get<int64_t>("start"));
  }
  const auto microseconds = [](int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1000; };
  std::string text;
  for (size_t rank = 0; rank < events_by_rank.size(); ++rank) {
    for (const Attrs& event : events_by_rank[rank]) {
      const auto [track, is_new] = tracks_[rank].try_emplace(event.get<std::string>("track"), tracks_[rank].size() + 1);
      if (is_new) text += "," + NameEvent("thread_name", rank, track->second, track->first);
      const auto start = event.get<int64_t>("start");
      text += "," + io::ToJson(Attrs{{"ph", "X"},
                                     {"name", event.attr("name")},
                                     {"cat", event.attr("category")},
                                     {"pid", rank},
                                     {"tid", track->second},
                                     {"ts", microseconds(start - origin_)},
                                     {"dur", microseconds(event.get<int64_t>("end") - start)},
                                     {"args", Attrs{{"detail", event.attr("detail")}}}});
    }
  }
  if (!text.empty()) io::AppendToFile(partial_trace(), {text});
}

std::string Profile::StatisticsJson() const {
  std::vector<Attrs> rows;
  for (size_t item = 0; item < kItemCount; ++item) {
    rows.push_back({{"statistical item", kItems[item].second},
                    {"total time(ns)", totals_[item].nanoseconds},
                    {"total number of times", totals_[item].count},
                    {"normalization time(ns)", normalised_[item]}});
  }
  return io::ToJson(rows, 2) + "\n";
}

std::string Profile::OpTable(const std::vector<Outcome>& ranks) const {
  int64_t all = 0;
  for (const auto& [name, total] : by_op_) all += total.nanoseconds;
  std::vector<std::pair<std::string, Total>> rows(by_op_.begin(), by_op_.end());
  std::stable_sort(rows.begin(), rows.end(),
                   [](const auto& a, const auto& b) { return a.second.nanoseconds > b.second.nanoseconds; });
  std::string table = absl::StrFormat("%-28s %10s %12s %7s\n", "op, over all ranks", "calls", "ms", "share");
  for (const auto& [name, total] : rows) {
    const auto time = static_cast<double>(total.nanoseconds);
    absl::StrAppendFormat(&table, "%-28s %10d %12.3f %6.1f%%\n", name, total.count, time / 1e6,
                          100 * time / static_cast<double>(std::max<int64_t>(1, all)));
  }
  table += '\n';
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    table += Str("rank ", rank, ": peak memory ", ranks[rank].peak_tensor_bytes, " bytes of tensors, ",
                 ranks[rank].peak_rss_bytes, " bytes resident\n");
  }
  return table;
}

}  // namespace tandem::harness
