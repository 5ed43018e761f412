// The optimizers' options, with PyTorch's names and meanings.
#ifndef OPS_OPTIMIZERS_OPTIONS_H_
#define OPS_OPTIMIZERS_OPTIONS_H_

namespace tandem {

struct SgdOptions {
  double lr;
  double weight_decay;
  double momentum;
  double dampening;
  bool nesterov;
};

struct AdamWOptions {
  double lr;
  double weight_decay;
  double beta1;
  double beta2;
  double eps;
};

}  // namespace tandem

#endif  // OPS_OPTIMIZERS_OPTIONS_H_
