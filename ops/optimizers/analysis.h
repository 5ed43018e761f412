// What the optimizers' kernels of all devices read from an op.
#ifndef OPS_OPTIMIZERS_ANALYSIS_H_
#define OPS_OPTIMIZERS_ANALYSIS_H_

#include <cmath>

#include "ops/optimizers/options.h"
#include "tandem/optimizers.h"

namespace tandem {

// "sgd", "momentum" or "adamw", for those ops and their fused forms.
inline std::string_view UpdateName(Op op) {
  constexpr std::string_view kPrefix = "fused_";
  return op.name().substr(op.name().starts_with(kPrefix) ? kPrefix.size() : 0);
}

// Each weight is followed by its gradient and its states, and its results are the next weight and states. If there are
// states, the last operand is the step. An op that is not fused has one weight.
struct UpdateLayout {
  explicit UpdateLayout(Op op)
      : states(UpdateName(op) == "sgd"        ? 0
               : UpdateName(op) == "momentum" ? 1
                                              : 2),
        weights(op.name() == UpdateName(op) ? 1 : op.operand_count() / (2 + states)) {}

  int operand_count() const { return first_operand(weights) + (states > 0 ? 1 : 0); }
  int first_operand(int weight) const { return weight * (2 + states); }
  int first_result(int weight) const { return weight * (1 + states); }

  int states;
  int weights;
};

class OptionReader {
 public:
  explicit OptionReader(Op op) : op_(op), defaults_(internal::OptimizerDefaults(UpdateName(op))) {}

  bool Flag(const char* name) const { return op_.get<bool>(name, defaults_.get<bool>(name)); }
  double Number(const char* name) const {
    const auto value = op_.get<double>(name, defaults_.get<double>(name));
    Require(std::isfinite(value) && value >= 0, "'", name, "' must be finite and not negative, but is ", value);
    return value;
  }
  double Fraction(const char* name) const {
    Require(Number(name) < 1, "'", name, "' must be below 1, but is ", Number(name));
    return Number(name);
  }

 private:
  Op op_;
  Attrs defaults_;
};

inline SgdOptions ReadSgd(Op op) {
  const OptionReader read(op);
  const SgdOptions options{read.Number("lr"), read.Number("weight_decay"), read.Number("momentum"),
                           read.Number("dampening"), read.Flag("nesterov")};
  Require(!options.nesterov || (options.momentum > 0 && options.dampening == 0),
          "'nesterov' needs a positive 'momentum' and no 'dampening'");
  Require(options.momentum == 0 || UpdateName(op) != "sgd", "sgd keeps no state for a 'momentum'; use the op momentum");
  return options;
}

inline AdamWOptions ReadAdamW(Op op) {
  const OptionReader read(op);
  return {read.Number("lr"), read.Number("weight_decay"), read.Fraction("beta1"), read.Fraction("beta2"),
          read.Number("eps")};
}

// Among one weight's, the operand whose next state a result is.
inline int OperandOf(int result) { return result == 0 ? 0 : result + 1; }

}  // namespace tandem

#endif  // OPS_OPTIMIZERS_ANALYSIS_H_
