#include "check/static/match.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <utility>

namespace tandem::harness::static_check {
namespace {

constexpr size_t kMostListed = 8;

template <class Item>
std::string List(const std::vector<Item>& items) {
  std::string text;
  for (size_t i = 0; i < std::min(items.size(), kMostListed); ++i) text += Str(i == 0 ? "" : ", ", items[i]);
  return items.size() > kMostListed ? Str(text, " and ", items.size() - kMostListed, " more") : text;
}

std::string Describe(const Group& group) { return group.ranks.empty() ? "all ranks" : "ranks " + List(group.ranks); }

const std::string& TensorOf(const Part& part) { return part.origin_names.empty() ? part.name : part.origin_names[0]; }

std::string Describe(const Part& part) {
  const std::string elements = part.count == kUnknownDim
                                   ? Str(part.dtype, " elements")
                                   : Str(part.count, " ", part.dtype, part.count == 1 ? " element" : " elements");
  std::string text = Str(elements, " (", part.origin_names.empty() ? part.name : List(part.origin_names), ")");
  return part.peer < 0 ? text : Str(text, part.outgoing ? " to" : " from", " rank ", part.peer);
}

// A rank at one of its steps. Of the call's parts, `part` is the one to speak of, if it is not null.
struct Party {
  int rank;
  Step step;
  const Part* part = nullptr;
};

std::string Describe(const Party& party) {
  const Call& call = *party.step.call;
  std::string text = Str("\n  rank ", party.rank, ": ", call.op, call.settings);
  if (call.parts.size() > 1) text += Str(" of ", call.parts.size(), " tensors");
  if (party.part != nullptr || call.parts.size() == 1) {
    text +=
        Str(call.parts.size() > 1 ? ", with " : " of ", Describe(party.part != nullptr ? *party.part : call.parts[0]));
  }
  if (!call.is_pairwise || !party.step.group->ranks.empty()) text += ", among " + Describe(*party.step.group);
  return Str(text, "\n    ", call.place);
}

Mismatch Report(const std::string& headline, const std::vector<Party>& parties) {
  const Party& first = parties.front();
  const std::vector<Part>& parts = first.step.call->parts;
  const Part* part = first.part != nullptr ? first.part : parts.empty() ? nullptr : parts.data();
  Mismatch mismatch{headline, {}, first.step.call->op, part == nullptr ? "" : TensorOf(*part)};
  for (const Party& party : parties) {
    if (mismatch.ranks.size() < kMostListed) mismatch.message += Describe(party);
    mismatch.ranks.push_back(party.rank);
  }
  if (parties.size() > kMostListed) mismatch.message += Str("\n  and ", parties.size() - kMostListed, " more ranks");
  return mismatch;
}

class Matcher {
 public:
  Matcher(const std::vector<const Steps*>& by_rank, bool compare_origins)
      : by_rank_(by_rank), compare_origins_(compare_origins), ranks_(by_rank.size()) {}

  std::optional<Mismatch> Run() {
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) ready_.push_back(rank);
    for (; !ready_.empty() && !mismatch_; ready_.pop_front()) {
      const int rank = ready_.front();
      if (IsDone(rank)) continue;
      At(rank).call->is_pairwise ? PostMessages(rank) : JoinCollective(rank);
    }
    for (int rank = 0; rank < std::ssize(ranks_) && !mismatch_; ++rank) {
      if (!IsDone(rank)) mismatch_ = ExplainWait(rank);
    }
    return mismatch_;
  }

 private:
  struct Rank {
    size_t position = 0;
    // The messages of its current call that have not met their other half.
    std::set<const Part*> unmatched;
  };

  bool IsDone(int rank) const { return ranks_[rank].position == by_rank_[rank]->size(); }
  Step At(int rank) const { return (*by_rank_[rank])[ranks_[rank].position]; }
  size_t SizeOf(const Group& group) const { return group.ranks.empty() ? ranks_.size() : group.ranks.size(); }

  void Advance(int rank) {
    ++ranks_[rank].position;
    ready_.push_back(rank);
  }

  // Whether one of the rank's collectives in this group has a tensor of that name.
  bool Mentions(int rank, const Group* group, const std::string& name) {
    const auto [entry, is_new] = names_.try_emplace(rank);
    for (size_t i = 0; is_new && i < by_rank_[rank]->size(); ++i) {
      const Step& step = (*by_rank_[rank])[i];
      for (const Part& part : step.call->parts) {
        if (!step.call->is_pairwise) entry->second.emplace(step.group, part.name);
      }
    }
    return entry->second.contains({group, name});
  }

  // Ranks may call one tensor by different names, but then neither has the other's name for something else.
  bool AreCrossed(const Party& a, const Party& b) {
    const std::string& x = a.part->name;
    const std::string& y = b.part->name;
    return a.part->peer < 0 && x != y && IsChosenName(x) && IsChosenName(y) && Mentions(a.rank, a.step.group, y) &&
           Mentions(b.rank, b.step.group, x);
  }

  // What the two parts disagree on, or null.
  const char* CompareParts(const Party& a, const Party& b) {
    if (a.step.call->is_foreign || b.step.call->is_foreign) return nullptr;
    if (a.part->dtype != b.part->dtype) return "the element type";
    if (!Compatible(a.part->count, b.part->count)) return "the count";
    const std::vector<int>& origins = a.part->origins;
    const bool comparable = compare_origins_ && !origins.empty() && origins.size() == b.part->origins.size();
    return (comparable && origins != b.part->origins) || AreCrossed(a, b) ? "which tensor this is" : nullptr;
  }

  const char* CompareCollectives(Party& a, Party& b) {
    const Call& x = *a.step.call;
    const Call& y = *b.step.call;
    if (x.op != y.op) return "the kind of collective";
    if (x.settings != y.settings) return "the reduction or the root";
    for (size_t i = 0; i < std::min(x.parts.size(), y.parts.size()); ++i) {
      a.part = &x.parts[i];
      b.part = &y.parts[i];
      if (const char* what = CompareParts(a, b)) return what;
    }
    a.part = b.part = nullptr;
    return x.parts.size() == y.parts.size() ? nullptr : "the number of tensors";
  }

  void Disagree(const char* what, const Party& a, const Party& b) {
    mismatch_ = Report(Str("ranks ", a.rank, " and ", b.rank, " disagree on ", what), {a, b});
    std::ranges::reverse(mismatch_->ranks);
    mismatch_->is_undecided = a.step.call->is_foreign || b.step.call->is_foreign;
  }

  void JoinCollective(int rank) {
    const Step step = At(rank);
    std::vector<int>& arrived = arrived_[step.group];
    if (!arrived.empty() && At(arrived[0]).call != step.call) {
      Party first{arrived[0], At(arrived[0])};
      Party next{rank, step};
      if (const char* what = CompareCollectives(first, next)) return Disagree(what, first, next);
    }
    arrived.push_back(rank);
    if (arrived.size() < SizeOf(*step.group)) return;
    std::ranges::sort(arrived);
    for (const int member : std::exchange(arrived, {})) Advance(member);
  }

  void PostMessages(int rank) {
    const Step step = At(rank);
    if (step.call->parts.empty()) return Advance(rank);
    for (const Part& part : step.call->parts) ranks_[rank].unmatched.insert(&part);
    for (const Part& part : step.call->parts) {
      std::deque<Party>& queue = posted_[part.outgoing ? std::pair(rank, part.peer) : std::pair(part.peer, rank)];
      const Party own{rank, step, &part};
      if (queue.empty() || queue.front().part->outgoing == part.outgoing) {
        queue.push_back(own);
        continue;
      }
      const Party other = queue.front();
      queue.pop_front();
      if (other.step.group != step.group) return Disagree("the group", other, own);
      if (other.step.call->settings != step.call->settings) return Disagree("dynamic_shape", other, own);
      if (const char* what = CompareParts(other, own)) return Disagree(what, other, own);
      for (const Party& party : {other, own}) {
        ranks_[party.rank].unmatched.erase(party.part);
        if (ranks_[party.rank].unmatched.empty()) Advance(party.rank);
      }
    }
  }

  // A rank that `party` waits for.
  int Awaited(Party& party) const {
    if (party.step.call->is_pairwise) {
      party.part = *ranks_[party.rank].unmatched.begin();
      return party.part->peer;
    }
    for (int position = 0;; ++position) {
      const int member = party.step.group->RankAt(position);
      if (IsDone(member) || At(member).group != party.step.group || At(member).call->is_pairwise) return member;
    }
  }

  // Follows the waits from a stuck rank, until they come round or reach a rank that has ended.
  Mismatch ExplainWait(int rank) const {
    std::vector<Party> chain;
    std::map<int, size_t> seen;
    while (!IsDone(rank) && seen.emplace(rank, chain.size()).second) {
      rank = Awaited(chain.emplace_back(Party{rank, At(rank)}));
    }
    if (IsDone(rank)) {
      const Party& last = chain.back();
      Mismatch mismatch =
          Report(Str("rank ", last.rank, " waits for rank ", rank, ", which ends without a matching call"), {last});
      mismatch.ranks.insert(mismatch.ranks.begin(), rank);
      return mismatch;
    }
    chain.erase(chain.begin(), chain.begin() + static_cast<std::ptrdiff_t>(seen[rank]));
    std::string headline = Str("a wait cycle: rank ", rank);
    for (size_t i = 1; i < std::min(chain.size(), kMostListed); ++i) {
      headline += Str(" waits for rank ", chain[i].rank, ", which");
    }
    headline += Str(chain.size() > kMostListed ? ", through others," : "", " waits for rank ", rank);
    const auto only_sends = [](const Party& party) { return party.step.call->op == "send"; };
    Mismatch mismatch = Report(headline, chain);
    if (std::ranges::all_of(chain, only_sends)) {
      mismatch.message += "\n  A send waits for its recv; put sends that cross into one exchange.";
    }
    return mismatch;
  }

  const std::vector<const Steps*>& by_rank_;
  const bool compare_origins_;
  std::vector<Rank> ranks_;
  std::deque<int> ready_;
  // By group, the ranks that wait in its collective.
  std::map<const Group*, std::vector<int>> arrived_;
  // By sender and receiver, the sends or else the receives that wait.
  std::map<std::pair<int, int>, std::deque<Party>> posted_;
  std::map<int, std::set<std::pair<const Group*, std::string_view>>> names_;
  std::optional<Mismatch> mismatch_;
};

}  // namespace

std::optional<Mismatch> FindMismatch(const std::vector<const Steps*>& by_rank, bool compare_origins) {
  return Matcher(by_rank, compare_origins).Run();
}

bool SayTheSame(const Steps& a, const Steps& b) {
  const auto same_part = [](const Part& x, const Part& y) {
    return std::tie(x.dtype, x.count, x.peer, x.outgoing, x.origins) ==
           std::tie(y.dtype, y.count, y.peer, y.outgoing, y.origins);
  };
  return std::ranges::equal(a, b, [&](const Step& x, const Step& y) {
    return x.group == y.group && x.call->op == y.call->op && x.call->settings == y.call->settings &&
           std::ranges::equal(x.call->parts, y.call->parts, same_part);
  });
}

}  // namespace tandem::harness::static_check
