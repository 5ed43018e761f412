// Finds the first value that differs. A value's name is its identity, so those that had their names before the pass
// must be equal on both sides. They are fetched from the compiled programs, so that fetching cannot sway a pass.
#include <algorithm>
#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "check/compare/comparison.h"
#include "check/report/ir_text.h"
#include "tandem/guards.h"

namespace tandem::harness::compare {
namespace {

// "h.micro2" is a micro-batch of "h".
Value FindOrWhole(Program program, const std::string& name) {
  const Value value = program.Find(name);
  const size_t suffix = name.rfind(".micro");
  return value || suffix == std::string::npos ? value : program.Find(name.substr(0, suffix));
}

bool IsPartial(Value value) { return !value.get<Sharding>("shard", {}).partial.empty(); }
bool IsNumber(const std::string& name) { return name.find_first_not_of("0123456789") == std::string::npos; }

// Whether two ops have the same attributes, apart from those that say where they come from.
bool HaveSameSettings(Op a, Op b) {
  const auto settings = [](Op op) {
    Attrs attrs = op.attrs();
    for (const char* name : {"loc", "scope"}) attrs.set(name, {});
    return Attr(attrs);
  };
  return settings(a) == settings(b);
}

class OpSearch {
 public:
  OpSearch(Comparison& comparison, FaultSite site, const Fault& fault)
      : comparison_(comparison), peers_(comparison.peers), site_(site), fault_(fault) {
    const bool tapped = site == FaultSite::kTapped && !comparison.gradients.empty();
    const bool of_sharding = comparison.is_of_sharding();
    std::optional<Module> before;
    std::optional<Module> after;
    Keys later;
    comparison.tested.Recompile(tapped, [&](CompileOptions& options) {
      options.before_pass = [&](const PassReport& pass, const Module& module) {
        if (!before && (of_sharding ? pass.stage == "complete" : pass.index >= 0)) before = module.Clone();
      };
      options.after_pass = [&](const PassReport& pass, const Module& module) {
        if (of_sharding ? pass.stage == "partition" : pass.index >= 0) after = module.Clone();
        if (after && pass.index < 0 && !pass.required && pass.stage == "per-rank") later.insert(pass.name);
      };
    });
    reference_ = tapped ? comparison.reference.tapped() : comparison.reference.module();
    tested_ = tapped ? comparison.tested.tapped() : comparison.tested.module();
    // Base passes that come later, as fusions do, would hide the values that the pass has changed.
    if (peers_.Any(!later.empty()) && site != FaultSite::kStartup) {
      const auto drop_later = [&](CompileOptions& options) {
        std::erase_if(options.base_passes,
                      [&](const std::string& spec) { return later.contains(SplitSpec(spec).first); });
      };
      reference_ = comparison.reference.Recompile(tapped, drop_later).module;
      tested_ = comparison.tested.Recompile(tapped, drop_later).module;
    }
    const bool has_pass = before && after && comparison.job.request.against.empty();
    before_ = has_pass ? *before : reference_;
    after_ = has_pass ? *after : tested_;
    // Partitioning gives an op's name to the collective that completes it.
    blamed_ = In(of_sharding ? before_ : after_);
    for (const Op op : blamed_.ops()) positions_.emplace(op, positions_.size());
    trusts_numbers_ = has_pass || In(reference_).ops().size() == In(tested_).ops().size();
  }

  std::optional<Blame> Search() {
    constexpr int64_t kPartBytes = 256 << 20;
    const Values candidates = Candidates();
    for (auto next = candidates.begin();;) {
      KeyedValues part;
      for (int64_t bytes = 0; next != candidates.end() && bytes < kPartBytes; ++next) {
        part[next->name()] = *next;
        bytes += next->type().bytes();
      }
      const Keys names = peers_.Union(KeysOf(part));
      if (names.empty()) break;
      CompareValues(part, names);
    }
    // A difference that a value on the way has lost again, as one in a folded weight may, is not what reached the
    // result.
    std::optional<BlameCandidate> own;
    for (const Value value : Ancestry()) {
      const auto found = differing_.find(value.name());
      if (found == differing_.end() || (own && own->position < PositionOf(found->first))) continue;
      own = {FindOrWhole(blamed_, found->first).producer().communicates(), PositionOf(found->first), found->second};
    }
    if (own) own->blame = Place(FindOrWhole(blamed_, own->blame.tensor), own->blame);
    return Agree(own);
  }

  // The search above runs on the host, one op after another, where no streams race. This one holds that run against the
  // same program on its own streams, for the earliest value that differs on any schedule.
  std::optional<Blame> SearchSchedules() {
    constexpr int kSchedules = 24;
    equal_.clear();
    KeyedValues values;
    for (const Value value : Ancestry()) {
      if (IsKnown(value.shape())) values[value.name()] = value;
    }
    const Tensors inputs = InputsOf(comparison_.tested, comparison_.tested_state);
    peers_.link().Announce("looking for the op that runs too early");
    const Tensors in_turn =
        ProgramVariants(peers_, comparison_.tested.role(), In(tested_), {.taps = values}).Run(inputs);
    ProgramVariants scheduled(peers_, comparison_.tested.role(), In(tested_), {.taps = values}, /*is_shared=*/true,
                              /*keeps_streams=*/true);
    std::unordered_map<Op, int> positions;
    for (const Op op : In(tested_).ops()) positions.emplace(op, positions.size());
    std::optional<BlameCandidate> own;
    for (int schedule = 0; schedule < kSchedules; ++schedule) {
      comparison_.tested.ScrambleDevice(scheduled.program());
      for (const auto& [name, shard] : scheduled.Run(inputs)) {
        const Op op = values.at(name).producer();
        const Shard& right = in_turn.at(name);
        if ((own && own->position <= positions.at(op)) || Identical(right.tensor, shard.tensor)) continue;
        own = {op.communicates(), positions.at(op), PlaceOp(op, values.at(name), Difference(right, shard))};
      }
    }
    return Agree(own);
  }

  std::optional<Blame> AtResult() {
    if (peers_.rank() != fault_.blame.rank) return Agree(std::nullopt);
    const KeyedValues results = ResultsOf(blamed_);
    if (results.contains(fault_.key))
      return Agree(BlameCandidate{false, 0, Place(results.at(fault_.key), fault_.blame)});
    for (const Op op : IsVariable(fault_.key) ? In(before_).ops() : std::vector<Op>()) {
      if (!op.is("assign") || op.get<std::string>("name") != NameOf(fault_.key)) continue;
      // The pass has dropped this assignment.
      Blame blame = PlaceOp(op, {}, fault_.blame);
      blame.ir_before = std::exchange(blame.ir_after, "");
      return Agree(BlameCandidate{false, 0, blame});
    }
    return Agree(std::nullopt);
  }

 private:
  Program In(const Module& module) const { return site_ == FaultSite::kStartup ? module.startup() : module.main(); }

  int PositionOf(const std::string& name) const { return positions_.at(FindOrWhole(blamed_, name).producer()); }

  bool IsComparable(Value value) const {
    const std::string name = value.name();
    if (!FindOrWhole(In(before_), name) || !FindOrWhole(blamed_, name) || !IsKnown(value.shape())) return false;
    if (IsNumber(name) && !trusts_numbers_) return false;
    if (comparison_.is_of_sharding()) return !IsPartial(value);
    const Value counterpart = FindOrWhole(In(reference_), name);
    if (!counterpart) return false;
    return (!IsPartial(value) && !IsPartial(counterpart)) ||
           (counterpart.name() == name && counterpart.attr("shard") == value.attr("shard"));
  }

  // Gives the values that the faulty result may depend on, other than through values that are known to be equal, from
  // the last to the first.
  Values Ancestry() const {
    std::unordered_set<Value> needed;
    const KeyedValues results = ResultsOf(In(tested_));
    if (results.contains(fault_.key)) needed.insert(results.at(fault_.key));
    Values ancestry;
    const std::vector<Op> ops = In(tested_).ops();
    for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
      const bool is_source = op->is("input") || (op->is("read") && comparison_.job.request.against.empty());
      bool is_needed = op->communicates();
      for (const Value result : op->results()) {
        if (!needed.contains(result) || (equal_.contains(result.name()) && !op->communicates())) continue;
        is_needed = true;
        if (!is_source) ancestry.push_back(result);
      }
      for (const Value operand : is_needed ? op->operands() : Values()) needed.insert(operand);
    }
    return ancestry;
  }

  // Gives those of them that both sides have, in the order of the blamed program.
  Values Candidates() const {
    std::multimap<int, Value> ordered;
    for (const Value value : Ancestry()) {
      if (IsComparable(value)) ordered.emplace_hint(ordered.begin(), PositionOf(value.name()), value);
    }
    Values candidates;
    for (const auto& entry : ordered) candidates.push_back(entry.second);
    return candidates;
  }

  Tensors InputsOf(const Side& side, const Tensors& state) const {
    return Overlay(state, site_ == FaultSite::kStartup ? side.startup_feeds() : side.feeds());
  }

  Blame Difference(const Shard& right, const Shard& wrong) const {
    Blame blame{"", "", wrong.name, peers_.rank(), site_ == FaultSite::kStartup ? -1 : comparison_.tested.step()};
    SetWorstElement(right, wrong, FindDifferences(right.tensor, wrong.tensor).worst, blame);
    return blame;
  }

  // Sorts the values into those that differ and those that do not. `names` are those of all ranks' parts.
  void CompareValues(const KeyedValues& part, const Keys& names) {
    constexpr double kClearlyEqual = 0.25;
    KeyedValues counterparts;
    for (const std::string& name : names) {
      const Value counterpart = FindOrWhole(In(reference_), name);
      const bool others_need_it =
          comparison_.is_of_sharding() || (counterpart && counterpart.has("offsets") && !IsPartial(counterpart));
      if (counterpart && (part.contains(name) || others_need_it)) counterparts[name] = counterpart;
    }
    const Tensors reference_inputs = InputsOf(comparison_.reference, comparison_.reference_state);
    const Tensors tested_inputs = InputsOf(comparison_.tested, comparison_.tested_state);
    peers_.link().Announce("looking for the first value that differs");
    ProgramVariants reference(peers_, comparison_.reference.role(), In(reference_), {.taps = counterparts});
    ProgramVariants tested(peers_, comparison_.tested.role(), In(tested_), {.taps = part});
    Tensors after = tested.Run(tested_inputs);
    const Tensors before = peers_.Move(reference.Run(reference_inputs), BoxesOf(after));
    after = Only(std::move(after), KeysOf(before));
    const Points points = comparison_.bounds.Measure(
        {reference, before, [&](const Variation& variation) { return reference.Run(reference_inputs, variation); }},
        {tested, after, [&](const Variation& variation) { return tested.Run(tested_inputs, variation); }});
    for (const auto& [name, point] : points) {
      if (point.share() > 1) {
        differing_[name] = Difference(before.at(name), after.at(name));
      } else if (point.error <= kClearlyEqual * point.bound) {
        equal_.insert(name);
      }
    }
  }

  // Whether the op is new, or has other attributes or operands than before the pass.
  bool IsChanged(Op op) const {
    const Value old = op.result_count() > 0 ? In(before_).Find(op.result(0).name()) : Value();
    if (!old || old.producer().name() != op.name() || !HaveSameSettings(old.producer(), op)) return true;
    return !std::ranges::equal(old.producer().operands(), op.operands(), {}, &Value::name, &Value::name);
  }

  // Gives the op that the pass has changed, and from which the difference reaches `value`. An op that the pass has left
  // as it was is only a victim.
  Op OpAtFault(Value value) const {
    const auto is_new = [&](Value operand) { return !In(before_).Find(operand.name()); };
    std::unordered_set<Value> seen;
    // The first round keeps to the values that are not known to be equal.
    for (const bool passes_equal : {false, true}) {
      seen.clear();
      for (std::deque<Value> pending = {value}; !pending.empty(); pending.pop_front()) {
        const Op op = pending.front().producer();
        const Values operands = op.operands();
        if (IsChanged(op)) {
          // If only its operand is new, the op that makes that operand is the more telling one.
          const Value old = In(before_).Find(op.result(0).name());
          const bool is_rewired = old && old.producer().name() == op.name() && HaveSameSettings(old.producer(), op);
          const auto fresh = std::ranges::find_if(operands, is_new);
          return is_rewired && fresh != operands.end() ? fresh->producer() : op;
        }
        for (const Value operand : operands) {
          if ((passes_equal || !equal_.contains(operand.name())) && seen.insert(operand).second)
            pending.push_back(operand);
        }
      }
    }
    return value.producer();
  }

  Blame Place(Value value, const Blame& blame) const { return PlaceOp(OpAtFault(value), value, blame); }

  // `value` is the wrong one that the op leads to, if there is one.
  Blame PlaceOp(Op op, Value value, Blame blame) const {
    blame.op = op.name();
    blame.location = LocationOf(op);
    blame.scope = op.get<std::string>("scope", "");
    const KeyedValues old_results = ResultsOf(In(before_));
    Value old = value ? In(before_).Find(value.name()) : Value();
    if (!old && old_results.contains(fault_.key)) old = old_results.at(fault_.key);
    if (old) blame.ir_before = Excerpt(old.producer());
    if (!comparison_.is_of_sharding()) {
      blame.ir_after = Excerpt(op);
    } else if (const Value local = In(after_).Find(blame.tensor)) {
      blame.ir_after = Excerpt(local.producer());
    }
    return blame;
  }

  std::optional<Blame> Agree(const std::optional<BlameCandidate>& own) {
    std::optional<BlameCandidate> first;
    const auto order = [](const BlameCandidate& candidate) {
      return std::pair(candidate.communicates, candidate.position);
    };
    for (const std::optional<BlameCandidate>& candidate : peers_.Gather(own)) {
      if (candidate && (!first || order(*candidate) < order(*first))) first = candidate;
    }
    return first ? std::optional(first->blame) : std::nullopt;
  }

  Comparison& comparison_;
  Peers& peers_;
  const FaultSite site_;
  const Fault& fault_;
  // The compiled programs of the two sides, and the tested side's as it was before and after the pass.
  Module reference_;
  Module tested_;
  Module before_;
  Module after_;
  // The program whose op is named.
  Program blamed_;
  std::unordered_map<Op, int> positions_;
  // Whether a numbered value is the same one on both sides. Two tools number values as they like.
  bool trusts_numbers_;
  // What Search has found out about the values that both sides have.
  std::map<std::string, Blame> differing_;
  Keys equal_;
};

}  // namespace

void BlameOp(Comparison& comparison, FaultSite site, bool searches, Fault& fault) {
  OpSearch search(comparison, site, fault);
  std::optional<Blame> blame = searches ? search.Search() : std::nullopt;
  if (!blame && searches && comparison.peers.device_varies_schedules()) blame = search.SearchSchedules();
  if (!blame) blame = search.AtResult();
  if (blame) fault.blame = *blame;
}

}  // namespace tandem::harness::compare
