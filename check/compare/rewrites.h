// The forms in which a check runs a compiled program.
#ifndef CHECK_COMPARE_REWRITES_H_
#define CHECK_COMPARE_REWRITES_H_

#include <map>
#include <string>

#include "check/compare/tensors.h"
#include "tandem/ir.h"

namespace tandem::harness::compare {

// Values by the keys that they go by.
using KeyedValues = std::map<std::string, Value>;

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

// Replaces each composite by its meaning, and makes every floating-point value a float64, so that casts between them
// do nothing. Throws if an op cannot take that.
void Widen(const Module& function, const std::string& device);

// Rounds every floating-point value to bfloat16 as soon as it is made.
void RoundEveryResult(const Module& function);

// Moves each attribute that is just under 1, such as Adam's betas, to the float32 before it.
void NudgeDecays(const Module& function);

// Inlines fused regions, and gives the values that floating-point numbers decide, such as ReLU's masks.
KeyedValues ExposeDecisions(const Module& function);

// The floating-point type with the fewest digits in the program, or float64 if it has none.
DType NarrowestFloat(Program program);

// Whether a constant seems to have been rounded to 16 bits, which widening cannot undo.
bool HasRoundedConstants(Program program);

// The results that follow from the `gradients`, the variables and the feeds alone, as an optimizer's do.
Keys UpdatedBy(Program program, const KeyedValues& gradients);

}  // namespace tandem::harness::compare

#endif  // CHECK_COMPARE_REWRITES_H_
