// A program as a pure function, to run as it is and in the variations that measure its rounding.
#ifndef CHECK_COMPARE_PROGRAM_VARIANTS_H_
#define CHECK_COMPARE_PROGRAM_VARIANTS_H_

#include <optional>
#include <string>

#include "check/compare/peers.h"
#include "check/compare/rewrites.h"

namespace tandem::harness::compare {

// The numbers of 16 bits that one side has and the other lacks. They have lost digits that float64 cannot bring back.
struct RoundedNumbers {
  std::set<std::pair<DType, double>> constants = {};
  Keys variables = {};

  bool empty() const { return constants.empty() && variables.empty(); }
  friend auto operator<=>(const RoundedNumbers&, const RoundedNumbers&) = default;
};

struct Variation {
  enum Form : uint8_t {
    kPlain,
    // In float64, with each composite replaced by its decomposition.
    kWide,
    // With each composite replaced by its decomposition, in the program's own types.
    kDecomposed,
    // With every value rounded to bfloat16.
    kRounded,
    // With its decay rates moved by one unit.
    kNudged,
    // See AddAbsoluteErrors.
    kAbsoluteErrors,
  };
  Form form = kPlain;
  // If this is positive, it is the seed of small random changes to the inputs.
  int jitter = 0;
  // Whether near ties fall as they do in the plain run. Otherwise one ReLU that rounding flips would swamp the rest.
  bool replays_ties = false;
  // The relative size of those changes, which then spare round numbers. With 0, they are a few units of the last place.
  double amount = 0;
  // If there are any, only these numbers are changed, each by its own rounding. The form must be kWide.
  RoundedNumbers moved = {};
  // Whether the numbers that inputs are compared with stay as they are rounded, though the form is kWide.
  bool keeps_thresholds = false;
  // The unit roundoff that may break a tie in a choice, if that is less than the program's own.
  double tie_unit = 1;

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
  // The same, with its fused regions inlined.
  Program inlined();

  // Floating-point inputs are converted as needed, and those that the program lacks are ignored.
  Tensors Run(const Tensors& inputs, Variation variation = {});

  // Says why the program cannot run in float64, or gives "".
  std::string ObstacleToWidening();
  // Whether floating-point numbers decide any discrete value, such as a ReLU's mask.
  bool HasDecisions();
  // Whether any of those values is a *choice*: indices, such as those of a sort or of the experts for a token.
  bool HasChoices() { return HasDecisions() && has_choices_; }
  // By input, the numbers that it is compared with as it was fed. HasDecisions finds them.
  const std::map<std::string, std::set<double>>& thresholds() const { return thresholds_; }
  // Whether `own` holds on any of the ranks that run the program.
  bool Any(bool own) { return is_shared_ ? peers_.Any(own) : own; }

 private:
  const Module& Form(Variation variation);
  Tensors Call(const Module& function, const Tensors& inputs, Variation variation) const;
  // Whether rounding explains how the decisions of a run that replays ties differ from those of the plain run, which
  // are among its `inputs`.
  bool DiffersOnlyAtTies(const Tensors& inputs, const Tensors& results, const Variation& variation);
  bool ChoicesDifferOnlyAtTies(const Tensors& inputs, const Tensors& wide, double unit);

  Peers& peers_;
  Role role_;
  bool is_shared_;
  Module plain_;
  std::map<Variation, Module> forms_;
  std::optional<std::string> obstacle_;
  std::optional<bool> has_decisions_;
  bool has_choices_ = false;
  std::optional<Module> inlined_;
  // The decisions of the inlined program, and a form of it that gives only those.
  KeyedValues decisions_;
  Module deciding_;
  // The decisions that are choices, their ops' operands, and a float64 function from those to the choices.
  KeyedValues choices_;
  KeyedValues scores_;
  std::optional<Module> choosing_;
  std::map<std::string, std::set<double>> thresholds_;
};

}  // namespace tandem::harness::compare

#endif  // CHECK_COMPARE_PROGRAM_VARIANTS_H_
