// The forms in which a check runs a compiled program.
#ifndef CHECK_COMPARE_REWRITES_H_
#define CHECK_COMPARE_REWRITES_H_

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "check/compare/tensors.h"
#include "tandem/ir.h"

namespace tandem::harness::compare {

// Values by the keys that they go by.
using KeyedValues = std::map<std::string, Value>;

bool HasKnownShapes(Op op);

// What a program gives: its outputs, and the variables that it assigns.
KeyedValues ResultsOf(Program program);

struct Slice {
  // The results to keep. A variable that the program does not assign is handed through.
  Keys results = {};
  // Further values to give as results.
  KeyedValues taps = {};
  // Values to take as inputs, in place of computing them.
  KeyedValues cuts = {};
  // Without this, communication is dropped like any other op that no result needs.
  bool keeps_effects = true;
  // Whether to drop the ops' devices and streams.
  bool on_host = false;
};

// Gives a module whose main program is a pure function: variables come in and go out under their keys. Values keep
// their names.
Module Extract(Program program, const Slice& slice);

// Replaces each composite by its decomposition, which is its meaning.
void Decompose(const Module& function);

// Decomposes, and makes every floating-point value a float64, so that casts between them
// do nothing. Throws if an op cannot take that.
void Widen(const Module& function, const std::string& device);

// Widens, and then replaces each number of a constant that had 16 bits by what `move` makes of it.
void WidenAndMoveConstants(const Module& function, const std::string& device,
                           const std::function<double(DType, double)>& move);

// Where a function such as GELU comes near 0, its usual formulas are right only to a unit of their operand, or of 1.
// This adds that error.
void AddAbsoluteErrors(const Module& function);

// Rounds every floating-point value to bfloat16 as soon as it is made.
void RoundEveryResult(const Module& function);

// Moves each attribute that is just under 1, such as Adam's betas, to the float32 before it.
void NudgeDecays(const Module& function);

// Gives a copy in which each fused region is replaced by the ops of its body.
Module WithRegionsInlined(const Module& module);

// Gives the values that floating-point numbers decide, such as ReLU's masks.
KeyedValues DecisionsOf(const Module& function);

// A comparison of an input, as it was fed, with one number. No rounding can change its outcome.
struct InputThreshold {
  std::string input;
  // It is rounded to the input's type.
  double number;
  // The number's position among the comparison's operands.
  int operand;
};
std::optional<InputThreshold> ThresholdOf(Value decision);

// The floating-point type with the fewest digits in the program, or float64 if it has none.
DType NarrowestFloat(Program program);

// The finite numbers other than 0 in the program's floating-point constants, with their types.
std::set<std::pair<DType, double>> ConstantsOf(Program program);

// Whether the update, or anything else that follows from `values`, has a value of 16 bits.
bool UsesNarrowFloatsAfter(Program program, const KeyedValues& values);

// The results that follow from the `gradients`, the variables and the feeds alone, as an optimizer's do.
Keys UpdatedBy(Program program, const KeyedValues& gradients);

}  // namespace tandem::harness::compare

#endif  // CHECK_COMPARE_REWRITES_H_
