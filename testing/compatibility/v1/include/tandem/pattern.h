// Matching a value against a tree of ops:
//
//   Value x;
//   Op inner;
//   if (Matches(op, Pattern("neg", {Pattern("neg", {&x}).Capture(&inner)}))) ...
#ifndef TANDEM_PATTERN_H_
#define TANDEM_PATTERN_H_

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "tandem/ir.h"

namespace tandem {

// Operands are matched from left to right, and what one has matched is not tried again in another way. After a failed
// match, the captures mean nothing.
class Pattern {
 public:
  // Any value.
  Pattern() = default;
  // Any value, which is captured.
  Pattern(Value* capture) : value_capture_(capture) {}
  // A result of an op of this name, with any operands.
  explicit Pattern(std::string op_name) : op_name_(std::move(op_name)) {}
  // The same, with exactly these operands.
  Pattern(std::string op_name, std::vector<Pattern> operands)
      : op_name_(std::move(op_name)), operands_(std::move(operands)), has_operands_(true) {}

  // The value that `*captured` holds by then.
  static Pattern SameAs(const Value* captured) {
    return Pattern().Where([captured](Value value) { return value == *captured; });
  }
  // The first of these that matches.
  static Pattern OneOf(std::vector<Pattern> choices) {
    return Pattern().Where([choices = std::move(choices)](Value value) {
      for (const Pattern& choice : choices) {
        if (choice.Match(value)) return true;
      }
      return false;
    });
  }

  // Two operands may come in either order.
  Pattern Commutative() && {
    commutative_ = true;
    return std::move(*this);
  }
  Pattern Capture(Value* value) && {
    value_capture_ = value;
    return std::move(*this);
  }
  Pattern Capture(Op* producer) && {
    op_capture_ = producer;
    return std::move(*this);
  }
  // Conditions are tried after the operands have matched, so they may read those captures.
  Pattern Where(std::function<bool(Value)> condition) && {
    conditions_.push_back(std::move(condition));
    return std::move(*this);
  }
  // For a value that a rewrite will do away with: nothing else uses or fetches it.
  Pattern UsedOnce() && {
    return std::move(*this).Where([](Value value) { return value.use_count() == 1; });
  }

  bool Match(Value value) const {
    const Op op = value.producer();
    if (!op_name_.empty() && !op.is(op_name_)) return false;
    if (has_operands_ && op.operand_count() != static_cast<int>(operands_.size())) return false;
    if (value_capture_ != nullptr) *value_capture_ = value;
    if (op_capture_ != nullptr) *op_capture_ = op;
    return MatchInOrder(value, false) || (commutative_ && operands_.size() == 2 && MatchInOrder(value, true));
  }

 private:
  bool MatchInOrder(Value value, bool swapped) const {
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (!operands_[i].Match(value.producer().operand(static_cast<int>(swapped ? 1 - i : i)))) return false;
    }
    for (const auto& condition : conditions_) {
      if (!condition(value)) return false;
    }
    return true;
  }

  std::string op_name_;
  std::vector<Pattern> operands_;
  bool has_operands_ = false;
  bool commutative_ = false;
  Value* value_capture_ = nullptr;
  Op* op_capture_ = nullptr;
  std::vector<std::function<bool(Value)>> conditions_;
};

inline bool Matches(Value value, const Pattern& pattern) { return pattern.Match(value); }
// Tries the op's first result.
inline bool Matches(Op op, const Pattern& pattern) { return op.result_count() > 0 && pattern.Match(op.result()); }

}  // namespace tandem

#endif  // TANDEM_PATTERN_H_
