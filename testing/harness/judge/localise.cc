// Finds the first value that differs. A value's name is its identity, so those that had their names before the pass
// must be equal on both sides. They are fetched from the compiled programs, so that fetching cannot sway a pass.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "tandem/guards.h"
#include "testing/harness/ir_text.h"
#include "testing/harness/judge/bout.h"

namespace tandem::harness::judge {
namespace {

// "h.micro2" is a micro-batch of "h".
Value FindOrWhole(Program program, const std::string& name) {
  const Value value = program.Find(name);
  const size_t suffix = name.rfind(".micro");
  return value || suffix == std::string::npos ? value : program.Find(name.substr(0, suffix));
}

bool IsPartial(Value value) { return !value.get<Sharding>("shard", {}).partial.empty(); }
bool IsNumber(const std::string& name) { return name.find_first_not_of("0123456789") == std::string::npos; }

std::string LocationOf(Op op) {
  // New ops inherit the place in a text file too, which is not among an op's attributes.
  const InsertBefore cursor(op);
  return op.program().get<std::string>("loc", "");
}

struct Suspect {
  // What has come from another rank may have been wrong there already.
  bool communicates = false;
  int position = 0;
  Blame blame = {};
};

auto Fields(Suspect& s) { return std::tie(s.communicates, s.position, s.blame); }

class Localiser {
 public:
  Localiser(Bout& bout, Scene scene, const Fault& fault)
      : bout_(bout), peers_(bout.peers), scene_(scene), fault_(fault) {
    const bool tapped = scene == Scene::kTapped && !bout.gradients.empty();
    const bool of_sharding = bout.trial.is_of_sharding;
    std::optional<Module> before;
    std::optional<Module> after;
    Keys later;
    bout.on.Recompile(tapped, [&](CompileOptions& options) {
      options.before_pass = [&](const PassReport& pass, const Module& module) {
        if (!before && (of_sharding ? pass.stage == "complete" : pass.index >= 0)) before = module.Clone();
      };
      options.after_pass = [&](const PassReport& pass, const Module& module) {
        if (of_sharding ? pass.stage == "partition" : pass.index >= 0) after = module.Clone();
        if (after && pass.index < 0 && !pass.required && pass.stage == "per-rank") later.insert(pass.name);
      };
    });
    off_ = tapped ? bout.off.tapped() : bout.off.module();
    on_ = tapped ? bout.on.tapped() : bout.on.module();
    // Base passes that come later, as fusions do, would hide the values that the pass has changed.
    if (peers_.Any(!later.empty()) && scene != Scene::kStartup) {
      const auto drop_later = [&](CompileOptions& options) {
        std::erase_if(options.base_passes,
                      [&](const std::string& spec) { return later.contains(SplitSpec(spec).first); });
      };
      off_ = bout.off.Recompile(tapped, drop_later).module;
      on_ = bout.on.Recompile(tapped, drop_later).module;
    }
    const bool has_pass = before && after && bout.trial.against.empty();
    before_ = has_pass ? *before : off_;
    after_ = has_pass ? *after : on_;
    // Partitioning gives an op's name to the collective that completes it.
    blamed_ = In(of_sharding ? before_ : after_);
    for (const Op op : blamed_.ops()) positions_.emplace(op, positions_.size());
    trusts_numbers_ = has_pass || In(off_).ops().size() == In(on_).ops().size();
  }

  std::optional<Blame> Search() {
    constexpr int64_t kPartBytes = 256 << 20;
    const Values candidates = Candidates();
    std::optional<Suspect> own;
    for (auto next = candidates.begin();;) {
      KeyedValues part;
      for (int64_t bytes = 0; !own && next != candidates.end() && bytes < kPartBytes; ++next) {
        part[next->name()] = *next;
        bytes += next->type().bytes();
      }
      const Keys names = peers_.Union(KeysOf(part));
      if (names.empty()) break;
      if (auto found = FirstAmong(part, names)) own = found;
      if (peers_.Any(own && !own->communicates)) break;
    }
    return Agree(own);
  }

  // The search above runs on the host, one op after another, where no streams race. This one holds that run against the
  // same program on its own streams, for the earliest value that differs on any schedule.
  std::optional<Blame> SearchSchedules() {
    constexpr int kSchedules = 24;
    KeyedValues values;
    for (const Value value : Ancestry()) {
      if (IsKnown(value.shape())) values[value.name()] = value;
    }
    const Tensors inputs = InputsOf(bout_.on, bout_.on_state);
    peers_.Announce("looking for the op that runs too early");
    const Tensors in_turn = Subject(peers_, In(on_), {.taps = values}).Run(inputs);
    Subject scheduled(peers_, In(on_), {.taps = values}, /*is_shared=*/true, /*keeps_streams=*/true);
    std::unordered_map<Op, int> positions;
    for (const Op op : In(on_).ops()) positions.emplace(op, positions.size());
    std::optional<Suspect> own;
    for (int schedule = 0; schedule < kSchedules; ++schedule) {
      bout_.on.Unsettle(scheduled.program());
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
    if (results.contains(fault_.key)) return Agree(Suspect{false, 0, Place(results.at(fault_.key), fault_.blame)});
    for (const Op op : IsVariable(fault_.key) ? In(before_).ops() : std::vector<Op>()) {
      if (!op.is("assign") || op.get<std::string>("name") != NameOf(fault_.key)) continue;
      // The pass has dropped it.
      Blame blame = PlaceOp(op, {}, fault_.blame);
      blame.ir_before = std::exchange(blame.ir_after, "");
      return Agree(Suspect{false, 0, blame});
    }
    return Agree(std::nullopt);
  }

 private:
  Program In(const Module& module) const { return scene_ == Scene::kStartup ? module.startup() : module.main(); }

  int PositionOf(const std::string& name) const { return positions_.at(FindOrWhole(blamed_, name).producer()); }

  bool IsComparable(Value value) const {
    const std::string name = value.name();
    if (!FindOrWhole(In(before_), name) || !FindOrWhole(blamed_, name) || !IsKnown(value.shape())) return false;
    if (IsNumber(name) && !trusts_numbers_) return false;
    if (bout_.trial.is_of_sharding) return !IsPartial(value);
    const Value twin = FindOrWhole(In(off_), name);
    if (!twin) return false;
    return (!IsPartial(value) && !IsPartial(twin)) ||
           (twin.name() == name && twin.attr("shard") == value.attr("shard"));
  }

  // What the faulty result may depend on, last first.
  Values Ancestry() const {
    std::unordered_set<Value> needed;
    const KeyedValues results = ResultsOf(In(on_));
    if (results.contains(fault_.key)) needed.insert(results.at(fault_.key));
    Values ancestry;
    const std::vector<Op> ops = In(on_).ops();
    for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
      const bool is_source = op->is("input") || (op->is("read") && bout_.trial.against.empty());
      bool is_needed = op->communicates();
      for (const Value result : op->results()) {
        if (!needed.contains(result)) continue;
        is_needed = true;
        if (!is_source) ancestry.push_back(result);
      }
      for (const Value operand : is_needed ? op->operands() : Values()) needed.insert(operand);
    }
    return ancestry;
  }

  // Those of them that both sides have, in the order of the blamed program.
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
    return Overlay(state, scene_ == Scene::kStartup ? side.startup_feeds() : side.feeds());
  }

  Blame Difference(const Shard& right, const Shard& wrong) const {
    Blame blame{"", "", wrong.name, peers_.rank(), scene_ == Scene::kStartup ? -1 : bout_.on.step()};
    SetWorstElement(right, wrong, FindDifferences(right.tensor, wrong.tensor).worst, blame);
    return blame;
  }

  // `names` are those of all ranks' parts.
  std::optional<Suspect> FirstAmong(const KeyedValues& part, const Keys& names) {
    KeyedValues twins;
    for (const std::string& name : names) {
      const Value twin = FindOrWhole(In(off_), name);
      const bool others_need_it = bout_.trial.is_of_sharding || (twin && twin.has("offsets") && !IsPartial(twin));
      if (twin && (part.contains(name) || others_need_it)) twins[name] = twin;
    }
    const Tensors off_inputs = InputsOf(bout_.off, bout_.off_state);
    const Tensors on_inputs = InputsOf(bout_.on, bout_.on_state);
    peers_.Announce("looking for the first value that differs");
    Subject off(peers_, In(off_), {.taps = twins});
    Subject on(peers_, In(on_), {.taps = part});
    Tensors after = on.Run(on_inputs);
    const Tensors before = peers_.Move(off.Run(off_inputs), FrameOf(after));
    after = Only(std::move(after), KeysOf(before));
    const Points points =
        bout_.referee.Measure({off, before, [&](Variation variation) { return off.Run(off_inputs, variation); }},
                              {on, after, [&](Variation variation) { return on.Run(on_inputs, variation); }});
    const std::string* first = nullptr;
    for (const auto& [name, point] : points) {
      if (point.share() > 1 && (first == nullptr || PositionOf(name) < PositionOf(*first))) first = &name;
    }
    if (first == nullptr) return std::nullopt;
    const Value value = FindOrWhole(blamed_, *first);
    const Blame blame = Difference(before.at(*first), after.at(*first));
    return Suspect{value.producer().communicates(), PositionOf(*first), Place(value, blame)};
  }

  // An op that the pass has left as it was is only the victim of a new operand.
  Op Culprit(Value value) const {
    const Op op = value.producer();
    const Value old = In(before_).Find(value.name());
    if (!old || old.producer().name() != op.name() || old.producer().attrs() != op.attrs()) return op;
    for (const Value operand : op.operands()) {
      if (!In(before_).Find(operand.name())) return operand.producer();
    }
    return op;
  }

  Blame Place(Value value, const Blame& blame) const { return PlaceOp(Culprit(value), value, blame); }

  // `value` is the wrong one that the op leads to, if there is one.
  Blame PlaceOp(Op op, Value value, Blame blame) const {
    blame.op = op.name();
    blame.location = LocationOf(op);
    blame.scope = op.get<std::string>("scope", "");
    const KeyedValues old_results = ResultsOf(In(before_));
    Value old = value ? In(before_).Find(value.name()) : Value();
    if (!old && old_results.contains(fault_.key)) old = old_results.at(fault_.key);
    if (old) blame.ir_before = Excerpt(old.producer());
    if (!bout_.trial.is_of_sharding) {
      blame.ir_after = Excerpt(op);
    } else if (const Value local = In(after_).Find(blame.tensor)) {
      blame.ir_after = Excerpt(local.producer());
    }
    return blame;
  }

  std::optional<Blame> Agree(const std::optional<Suspect>& own) {
    std::optional<Suspect> first;
    for (const Attr& packed : peers_.Gather(own ? Pack(*own) : Attr())) {
      if (packed.is_none()) continue;
      const auto suspect = Unpack<Suspect>(packed);
      if (!first || std::tie(suspect.communicates, suspect.position) < std::tie(first->communicates, first->position)) {
        first = suspect;
      }
    }
    return first ? std::optional(first->blame) : std::nullopt;
  }

  Bout& bout_;
  Peers& peers_;
  const Scene scene_;
  const Fault& fault_;
  // Compiled, and as they were round the pass.
  Module off_;
  Module on_;
  Module before_;
  Module after_;
  // The program whose op is named.
  Program blamed_;
  std::unordered_map<Op, int> positions_;
  // Two tools number values as they like.
  bool trusts_numbers_;
};

}  // namespace

void Localise(Bout& bout, Scene scene, bool searches, Fault& fault) {
  Localiser localiser(bout, scene, fault);
  std::optional<Blame> blame = searches ? localiser.Search() : std::nullopt;
  if (!blame && searches && bout.peers.prefers_host()) blame = localiser.SearchSchedules();
  if (!blame) blame = localiser.AtResult();
  if (blame) fault.blame = *blame;
}

}  // namespace tandem::harness::judge
