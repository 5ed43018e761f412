// For the fixed rule, and for sides whose states cannot be shared. Under the measured rule, each variation of a side
// goes through all the steps by itself, so the noise piles up just as the error does.
#include <algorithm>

#include "testing/harness/judge/bout.h"

namespace tandem::harness::judge {
namespace {

// Takes the outputs out, and leaves the variables.
Tensors TakeOutputs(Tensors& results) {
  Tensors outputs = results;
  std::erase_if(outputs, [](const auto& entry) { return IsVariable(entry.first); });
  std::erase_if(results, [](const auto& entry) { return !IsVariable(entry.first); });
  return outputs;
}

// A round is a step, or one of the sets of tensors that the alignment gives.
class Trajectory {
 public:
  Trajectory(Bout& bout, bool with_passes, const Alignment& align)
      : bout_(bout), side_(with_passes ? bout.on : bout.off), with_passes_(with_passes), align_(align) {}

  // Met on the way, in the ranks' communication or between schedules.
  const std::optional<Fault>& fault() const { return fault_; }

  int64_t rounds() {
    if (!align_) return side_.job().options.steps;
    return std::ssize(Aligned({}));
  }

  Tensors Run(int64_t round, Variation variation) {
    if (align_) return Aligned(variation).at(round);
    Walk& walk = WalkOf(variation);
    Tensors outputs;
    while (walk.steps <= round && !fault_) outputs = Advance(walk, variation);
    return outputs;
  }

  // Of the current step.
  Subject& subject() {
    const Program main = side_.module().main();
    auto found = subjects_.find(main.c());
    if (found == subjects_.end()) {
      found = subjects_.try_emplace(main.c(), bout_.peers, main, Slice{KeysOf(ResultsOf(main))}).first;
    }
    return found->second;
  }

 private:
  struct Walk {
    Tensors state;
    int64_t steps = 0;
    std::vector<Tensors> aligned = {};
  };

  Walk& WalkOf(Variation variation) {
    return walks_.try_emplace(variation, Walk{with_passes_ ? bout_.on_state : bout_.off_state}).first->second;
  }

  Tensors Advance(Walk& walk, Variation variation) {
    const int64_t step = walk.steps++;
    if ((fault_ = side_.Prepare(step))) return {};
    Tensors results;
    if (variation != Variation()) {
      results = Overlay(walk.state, subject().Run(Overlay(walk.state, side_.feeds()), variation));
    } else if (with_passes_) {
      bout_.ledger.Begin(step, side_.module().main());
      fault_ = bout_.StepOn(walk.state, results);
    } else {
      results = side_.Step(walk.state);
    }
    Tensors outputs = TakeOutputs(results);
    walk.state = std::move(results);
    return outputs;
  }

  const std::vector<Tensors>& Aligned(Variation variation) {
    Walk& walk = WalkOf(variation);
    if (walk.steps > 0) return walk.aligned;
    std::vector<Attrs> steps;
    Tensors last;
    while (walk.steps < side_.job().options.steps) {
      last = Advance(walk, variation);
      if (fault_) return walk.aligned;
      Attrs& fetched = steps.emplace_back();
      for (const auto& [name, shard] : last) fetched.set(name, shard.tensor);
    }
    for (const Attrs& round : align_(with_passes_, std::move(steps))) {
      Tensors& tensors = walk.aligned.emplace_back();
      for (const auto& [name, attr] : round) {
        const Tensor tensor = attr.AsTensor();
        const bool keeps_place = last.contains(name) && last.at(name).tensor.shape() == tensor.shape();
        tensors[name] = keeps_place ? last.at(name) : Shard{name, {}, tensor.shape(), Shape(tensor.shape().size(), 0)};
        tensors[name].tensor = tensor;
      }
    }
    return walk.aligned;
  }

  Bout& bout_;
  Side& side_;
  const bool with_passes_;
  const Alignment& align_;
  std::map<Variation, Walk> walks_;
  std::map<TdmProgram*, Subject> subjects_;
  std::optional<Fault> fault_;
};

std::optional<Fault> CompareRound(Bout& bout, Trajectory& off, Trajectory& on, int64_t round) {
  Tensors before = off.Run(round, {});
  const int64_t temporary_bytes = bout.off.temporary_bytes();
  const Tensors after = on.Run(round, {});
  if (on.fault()) return on.fault();
  bout.peers.Announce("comparing");
  bout.ledger.Begin(round, bout.on.module().main());
  if (auto fault = bout.ledger.Align(before, after)) return fault;
  bout.ledger.Count(before, after);
  if (!bout.trial.measured) return bout.ledger.ApplyFixedRule(before, after);
  bout.referee.PlanMemory(5 * (BytesOf(bout.off_state) + BytesOf(bout.on_state)) + 7 * BytesOf(after) +
                          3 * temporary_bytes);
  const Points points =
      bout.referee.Measure({off.subject(), before, [&](Variation variation) { return off.Run(round, variation); }},
                           {on.subject(), after, [&](Variation variation) { return on.Run(round, variation); }});
  return bout.ledger.Settle(points, before, after);
}

}  // namespace

std::optional<Fault> CompareTrajectories(Bout& bout, const Alignment& align) {
  Trajectory off(bout, false, align);
  Trajectory on(bout, true, align);
  const int64_t rounds = off.rounds();
  const int64_t on_rounds = on.rounds();
  if (on.fault()) return on.fault();
  for (const Attr& each : bout.peers.Gather(on_rounds)) {
    if (each.AsInt() == rounds) continue;
    bout.peers.Announce(Str("aligning", kOffPhase));
    Fail(Code::kInvalidArgument, "the alignment gives ", rounds, " sets of tensors without the passes, but ",
         each.AsInt(), " with them");
  }
  for (int64_t round = 0; round < rounds; ++round) {
    std::optional<Fault> fault = CompareRound(bout, off, on, round);
    if (!fault) continue;
    if (!bout.trial.localises || fault->verdict == Verdict::kFailed) return fault;
    // Later, the sides' states have parted. What made them part shows at the first step, if it is always at work.
    bout.Prepare(0);
    Localise(bout, Scene::kUntapped, !align && bout.trial.on_arguments.empty(), *fault);
    return fault;
  }
  return std::nullopt;
}

}  // namespace tandem::harness::judge
