// A program as a pure function, to run as it is and in the variations that measure its rounding.
#ifndef CHECK_COMPARE_PROGRAM_VARIANTS_H_
#define CHECK_COMPARE_PROGRAM_VARIANTS_H_

#include <optional>
#include <string>

#include "check/compare/peers.h"
#include "check/compare/rewrites.h"

namespace tandem::harness::compare {

struct Variation {
  // The program as it is, in float64, with every value rounded to bfloat16, or with its decay rates moved by one unit.
  enum Form : uint8_t { kPlain, kWide, kRounded, kNudged };
  Form form = kPlain;
  // If this is positive, it numbers a draw of tiny changes to the inputs.
  int jitter = 0;
  // Whether near ties fall as they do in the plain run. Otherwise one ReLU that rounding flips would swamp the rest.
  bool replays_ties = false;

  friend auto operator<=>(const Variation&, const Variation&) = default;
};

// Each form is made when it is first run. If the program communicates, all ranks must make the same calls.
class ProgramVariants {
 public:
  // A failure in a run is put down to the side `role`. `is_shared` is false for a program that this rank runs by
  // itself. Unless it `keeps_streams`, it runs on the host in place of a device that varies its schedules.
  ProgramVariants(Peers& peers, Role role, Program program, Slice slice, bool is_shared = true,
                  bool keeps_streams = false);

  Program program() const { return plain_.main(); }

  // Floating-point inputs are converted as needed, and those that the program lacks are ignored.
  Tensors Run(const Tensors& inputs, Variation variation = {});

  // Says why the program cannot run in float64, or gives "".
  std::string ObstacleToWidening();
  // Whether floating-point numbers decide any discrete value, such as a ReLU's mask.
  bool HasDecisions();
  // Whether `own` holds on any of the ranks that run the program.
  bool Any(bool own) { return is_shared_ ? peers_.Any(own) : own; }

 private:
  const Module& Form(Variation::Form form, bool replays_ties);
  Tensors Call(const Module& function, const Tensors& inputs, Variation variation) const;

  Peers& peers_;
  Role role_;
  bool is_shared_;
  Module plain_;
  std::map<std::pair<Variation::Form, bool>, Module> forms_;
  std::optional<std::string> obstacle_;
  std::optional<bool> has_decisions_;
  // The program with its fused regions inlined, its decisions, and a form of it that gives only those.
  Module exposed_;
  KeyedValues decisions_;
  Module deciding_;
};

}  // namespace tandem::harness::compare

#endif  // CHECK_COMPARE_PROGRAM_VARIANTS_H_
