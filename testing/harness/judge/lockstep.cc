// Every step starts from the state of the side with the passes, which the step before has been seen to update rightly.
// So errors do not pile up, and that side runs just as it would by itself.
#include <algorithm>
#include <deque>

#include "testing/harness/judge/bout.h"

namespace tandem::harness::judge {
namespace {

Keys Without(Keys keys, const Keys& others) {
  std::erase_if(keys, [&](const std::string& key) { return others.contains(key); });
  return keys;
}

Keys VariablesOf(const Module& module, bool only_trainable) {
  Keys keys;
  for (const Value variable : module.variables()) {
    if (!only_trainable || variable.get("trainable", false)) keys.insert(VariableKey(variable.name()));
  }
  return keys;
}

// A program of each side, with the forms of them that have been needed.
struct Pairing {
  Program off;
  Program on;
  // The results to compare, on any rank.
  Keys keys;
  Keys gradients;
  std::optional<Subject> whole_off = {};
  std::optional<Subject> whole_on = {};

  // The rest waits until the sides first differ. `updated` are the results that are judged as an optimizer's.
  Keys updated = {};
  std::optional<Subject> rest_off = {};
  std::optional<Subject> rest_on = {};
  // The update without the passes, in parts that fit in memory.
  std::deque<Subject> updates = {};
};

class Lockstep {
 public:
  explicit Lockstep(Bout& bout)
      : bout_(bout),
        peers_(bout.peers),
        ledger_(bout.ledger),
        off_variables_(peers_.Union(VariablesOf(bout.off.declared(), false))),
        on_variables_(peers_.Union(VariablesOf(bout.on.module(), false))),
        weights_(peers_.Union(VariablesOf(bout.off.declared(), true))),
        is_global_(!peers_.Any(IsWrittenPerRank(bout.on.source()))) {}

  std::optional<Fault> Run() {
    // Another tool's rewrite may give a variable's name to something else.
    std::optional<Fault> fault = bout_.trial.against.empty() ? CompareStartups() : std::nullopt;
    const int64_t steps = bout_.on.job().options.steps;
    for (int64_t step = 0; step < steps && !fault; ++step) {
      if (auto miscommunication = bout_.Prepare(step)) return miscommunication;
      fault = CompareStep(step);
    }
    if (fault && bout_.trial.localises) Localise(bout_, scene_, true, *fault);
    if (skipped_steps_ > 0) {
      ledger_.Note(Str("The side with the passes skipped ", skipped_steps_, " of ", steps,
                       " updates, whose gradients overflowed."));
    }
    if (skipped_steps_ == steps) ledger_.Doubt("the gradients overflowed at every step; give more --steps");
    return fault;
  }

 private:
  std::optional<Fault> CompareStartups() {
    scene_ = Scene::kStartup;
    Pairing pairing{bout_.off.declared().startup(),
                    bout_.on.module().startup(),
                    Without(off_variables_, Without(off_variables_, on_variables_)),
                    {}};
    ledger_.Begin(-1, pairing.on);
    // A variable that the program does not assign has been loaded.
    return Compare(pairing, Overlay(bout_.off_state, bout_.off.startup_feeds()),
                   Overlay(bout_.on_state, bout_.on.startup_feeds()), Only(bout_.off_state, pairing.keys),
                   Only(bout_.on_state, pairing.keys));
  }

  Pairing& Pair(const Module& off, const Module& on, const Keys& gradients) {
    if (const auto found = pairings_.find({off.c(), on.c()}); found != pairings_.end()) return found->second;
    Keys keys = KeysOf(ResultsOf(off.main()));
    for (const auto& [key, value] : ResultsOf(on.main())) {
      if (!IsVariable(key) || off_variables_.contains(key)) keys.insert(key);
    }
    return pairings_.emplace(std::pair(off.c(), on.c()), Pairing{off.main(), on.main(), peers_.Union(keys), gradients})
        .first->second;
  }

  Tensors RunWhole(const Side& side, Program program, const Keys& keys, std::optional<Subject>& subject,
                   const Tensors& inputs) {
    side.AnnounceRun();
    if (!subject) subject.emplace(peers_, program, Slice{keys});
    return subject->Run(inputs);
  }

  std::optional<Fault> CompareStep(int64_t step) {
    Pairing& tapped = Pair(bout_.off.tapped(), bout_.on.tapped(), bout_.gradients);
    bout_.off_state =
        Overlay(bout_.off_state, peers_.Move(bout_.on_state, Only(FrameOf(bout_.off_state), tapped.keys)));
    const Tensors off_inputs = Overlay(bout_.off_state, bout_.off.feeds());
    const Tensors on_inputs = Overlay(bout_.on_state, bout_.on.feeds());
    ledger_.Begin(step, tapped.on, tapped.gradients);

    scene_ = Scene::kUntapped;
    Tensors off = RunWhole(bout_.off, tapped.off, tapped.keys, tapped.whole_off, off_inputs);
    temporary_bytes_ = bout_.off.temporary_bytes();
    Tensors next;
    if (auto fault = bout_.StepOn(bout_.on_state, next)) return fault;
    const Tensors untapped = Only(next, tapped.keys);

    scene_ = Scene::kTapped;
    Tensors on =
        tapped.gradients.empty() ? untapped : RunWhole(bout_.on, tapped.on, tapped.keys, tapped.whole_on, on_inputs);
    bool taps_matter = false;
    for (const auto& [key, shard] : untapped) {
      const bool is_same =
          on.contains(key) && BoxOf(on[key]) == BoxOf(shard) && Identical(on[key].tensor, shard.tensor);
      if (is_same) on[key] = shard;  // To hold it once.
      taps_matter |= !is_same;
    }
    taps_matter = peers_.Any(taps_matter || !Without(Without(KeysOf(on), tapped.gradients), KeysOf(untapped)).empty());
    const int64_t skipped_before = skipped_steps_;
    if (auto fault = Compare(tapped, off_inputs, on_inputs, std::move(off), on)) return fault;

    if (taps_matter && skipped_steps_ == skipped_before) {
      scene_ = Scene::kUntapped;
      Pairing& plain = Pair(bout_.off.module(), bout_.on.module(), {});
      ledger_.Begin(step, plain.on);
      off = RunWhole(bout_.off, plain.off, plain.keys, plain.whole_off, off_inputs);
      if (auto fault = Compare(plain, off_inputs, on_inputs, std::move(off), Only(next, plain.keys))) {
        fault->message += "\n  It shows only while the gradients are not fetched.";
        return fault;
      }
    }
    std::erase_if(next, [](const auto& entry) { return !IsVariable(entry.first); });
    bout_.on_state = std::move(next);
    return std::nullopt;
  }

  std::optional<Fault> Compare(Pairing& pairing, const Tensors& off_inputs, const Tensors& on_inputs, Tensors off,
                               const Tensors& on) {
    peers_.Announce("comparing");
    const Frame off_frame = FrameOf(off);
    if (auto fault = ledger_.Align(off, on)) return fault;
    ledger_.Count(off, on);
    Points points;
    bool differs = false;
    for (const auto& [key, shard] : on) {
      points[key] = ExactPoint(off.at(key).tensor, shard.tensor, bout_.referee.numerics() == Numerics::kExact);
      differs |= points[key].error > 0;
    }
    if (bout_.referee.numerics() == Numerics::kExact || !peers_.Any(differs)) return ledger_.Settle(points, off, on);

    if (!pairing.rest_off) Split(pairing, KeysOf(off_frame));
    const bool skips = SkipsUpdate(pairing, on_inputs, off, on);
    // Before the reruns, so that what only this needs can go. Yet a wrong value says more than a parting.
    const std::optional<Fault> parting = ledger_.CompareReplicas(
        off, Only(on, skips ? Without(pairing.keys, pairing.gradients) : pairing.keys), is_global_);
    Keys rest = Without(pairing.keys, pairing.updated);
    if (skips) rest = Without(Without(rest, pairing.gradients), off_variables_);
    off = Only(std::move(off), rest);
    const Tensors on_rest = Only(on, rest);
    if (scene_ != Scene::kStartup) {
      bout_.referee.PlanMemory(2 * BytesOf(on_inputs) + BytesOf(off_inputs) + 7 * BytesOf(on_rest) +
                               3 * temporary_bytes_);
    }
    const auto party = [](Subject& subject, const Tensors& results, const Tensors& inputs) {
      return Party{subject, results, [&](Variation variation) { return subject.Run(inputs, variation); }};
    };
    points =
        bout_.referee.Measure(party(*pairing.rest_off, off, off_inputs), party(*pairing.rest_on, on_rest, on_inputs),
                              scene_ == Scene::kStartup ? Tensors() : Only(on_inputs, weights_));
    if (auto fault = ledger_.Settle(points, off, on_rest)) return fault;
    off.clear();
    skipped_steps_ += skips ? 1 : 0;
    if (auto fault = skips ? std::nullopt : CompareUpdates(pairing, off_inputs, off_frame, on)) return fault;
    return parting;
  }

  // Sets the optimizer's results apart from the rest. `held` are those that this rank has without the passes.
  void Split(Pairing& pairing, const Keys& held) {
    const KeyedValues results = ResultsOf(pairing.off);
    const KeyedValues gradients = Only(results, pairing.gradients);
    const Keys own = UpdatedBy(pairing.off, gradients);
    pairing.updated = peers_.Union(own);
    pairing.updated = Without(pairing.updated, peers_.Union(Without(held, own)));
    const Slice rest{Without(pairing.keys, pairing.updated)};
    pairing.rest_off.emplace(peers_, pairing.off, rest);
    pairing.rest_on.emplace(peers_, pairing.on, rest);

    Slice update{pairing.updated, {}, gradients, false};
    const Module alone = Extract(pairing.off, update);
    if (peers_.Any(std::ranges::any_of(alone.main().ops(), &Op::communicates))) {
      update.keeps_effects = true;
      pairing.updates.emplace_back(peers_, pairing.off, update);
      return;
    }
    constexpr int64_t kPartBytes = 128 << 20;
    std::vector<Keys> parts;
    int64_t bytes = kPartBytes;
    for (const auto& [key, value] : Only(results, pairing.updated)) {
      const int64_t size = IsKnown(value.shape()) ? value.type().bytes() : 0;
      if (bytes + size >= kPartBytes) {
        parts.emplace_back();
        bytes = 0;
      }
      parts.back().insert(key);
      bytes += size;
    }
    for (const Keys& part : parts) {
      update.results = part;
      pairing.updates.emplace_back(peers_, pairing.off, update, /*is_shared=*/false);
    }
  }

  // Under loss scaling, gradients overflow now and then by design. All ranks must then leave the weights and the
  // optimizer's state as they were.
  bool SkipsUpdate(const Pairing& pairing, const Tensors& on_inputs, const Tensors& off, const Tensors& on) {
    if (bout_.referee.numerics() != Numerics::kLowersPrecision || Without(on_variables_, off_variables_).empty()) {
      return false;
    }
    bool overflows = false;
    bool updates = false;
    for (const auto& [key, shard] : on) {
      overflows |= pairing.gradients.contains(key) && !AllFinite(shard.tensor) && AllFinite(off.at(key).tensor);
      const bool is_state = IsVariable(key) && (weights_.contains(key) || pairing.updated.contains(key));
      updates |= is_state && !Identical(on_inputs.at(key).tensor, shard.tensor);
    }
    return peers_.Any(overflows) && !peers_.Any(updates);
  }

  // Weights that come from different gradients cannot be compared, so both updates get the same ones.
  std::optional<Fault> CompareUpdates(Pairing& pairing, const Tensors& off_inputs, const Frame& off_frame,
                                      const Tensors& on) {
    if (pairing.updated.empty()) return std::nullopt;
    peers_.Announce("checking the update");
    const Tensors inputs = Overlay(off_inputs, peers_.Move(on, Only(off_frame, pairing.gradients)));
    const Tensors actual = peers_.Move(on, Only(off_frame, pairing.updated));
    Points points;
    Tensors wrong;
    for (Subject& update : pairing.updates) {
      Tensors expected;
      for (const auto& [key, point] : bout_.referee.MeasureUpdate(update, inputs, actual, weights_, expected)) {
        points[key] = point;
        if (point.share() > 1) wrong[key] = expected.at(key);
      }
    }
    return ledger_.Settle(points, wrong, actual);
  }

  Bout& bout_;
  Peers& peers_;
  Ledger& ledger_;
  // On any rank.
  const Keys off_variables_;
  const Keys on_variables_;
  const Keys weights_;
  const bool is_global_;
  std::map<std::pair<TdmModule*, TdmModule*>, Pairing> pairings_;
  Scene scene_ = Scene::kStartup;
  int64_t temporary_bytes_ = 0;
  int64_t skipped_steps_ = 0;
};

}  // namespace

std::optional<Fault> CompareInLockstep(Bout& bout) { return Lockstep(bout).Run(); }

}  // namespace tandem::harness::judge
