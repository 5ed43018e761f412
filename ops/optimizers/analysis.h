// What the optimizers' kernels of all devices read from an op.
#ifndef OPS_OPTIMIZERS_ANALYSIS_H_
#define OPS_OPTIMIZERS_ANALYSIS_H_

#include <cmath>

#include "ops/optimizers/options.h"
#include "tandem/optimizers.h"

namespace tandem {

class OptionReader {
 public:
  explicit OptionReader(Op op) : op_(op), defaults_(internal::OptimizerDefaults(op.name())) {}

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
  Require(options.momentum == 0 || !op.is("sgd"), "sgd keeps no state for a 'momentum'; use the op momentum");
  return options;
}

inline AdamWOptions ReadAdamW(Op op) {
  const OptionReader read(op);
  return {read.Number("lr"), read.Number("weight_decay"), read.Fraction("beta1"), read.Fraction("beta2"),
          read.Number("eps")};
}

// The operand whose next state a result is.
inline int OperandOf(int result) { return result == 0 ? 0 : result + 1; }

}  // namespace tandem

#endif  // OPS_OPTIMIZERS_ANALYSIS_H_
