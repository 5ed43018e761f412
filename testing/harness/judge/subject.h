// A program as a pure function, to run as it is and in the variations that measure its rounding.
#ifndef TESTING_HARNESS_JUDGE_SUBJECT_H_
#define TESTING_HARNESS_JUDGE_SUBJECT_H_

#include <optional>
#include <string>

#include "testing/harness/judge/peers.h"
#include "testing/harness/judge/rewrites.h"

namespace tandem::harness::judge {

struct Variation {
  enum Form : uint8_t { kPlain, kWide, kRounded, kNudged };
  Form form = kPlain;
  // From 1, which draw of tiny changes to make to the inputs.
  int jitter = 0;
  // Whether near ties fall as they do in the plain run. Otherwise one ReLU that rounding flips would swamp the rest.
  bool replays_ties = false;

  friend auto operator<=>(const Variation&, const Variation&) = default;
};

// Each form is made when it is first run. If the program communicates, all ranks must make the same calls.
class Subject {
 public:
  // `is_shared` is false for a program that this rank runs by itself. Unless it `keeps_streams`, it runs where
  // Peers prefers.
  Subject(Peers& peers, Program program, Slice slice, bool is_shared = true, bool keeps_streams = false);

  Program program() const { return plain_.main(); }

  // Floating-point inputs are converted as needed, and those that the program lacks are ignored.
  Tensors Run(const Tensors& inputs, Variation variation = {});

  // Why it cannot run in float64, or "".
  std::string ObstacleToWidening();
  bool HasDecisions();
  // Over the ranks that run it.
  bool Any(bool own) { return is_shared_ ? peers_.Any(own) : own; }

 private:
  const Module& Form(Variation::Form form, bool replays_ties);
  Tensors Call(const Module& function, const Tensors& inputs, int jitter) const;

  Peers& peers_;
  bool is_shared_;
  Module plain_;
  std::map<std::pair<Variation::Form, bool>, Module> forms_;
  std::optional<std::string> obstacle_;
  std::optional<bool> has_decisions_;
  // With fused regions inlined, and a form of it that gives only its decisions.
  Module exposed_;
  KeyedValues decisions_;
  Module deciding_;
};

}  // namespace tandem::harness::judge

#endif  // TESTING_HARNESS_JUDGE_SUBJECT_H_
