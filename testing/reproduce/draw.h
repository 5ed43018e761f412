#ifndef TESTING_REPRODUCE_DRAW_H_
#define TESTING_REPRODUCE_DRAW_H_

#include <cmath>
#include <random>
#include <vector>

#include "tandem/tensor.h"

namespace tandem::reproduce {

// Evenly from [low, high), in a way that does not depend on the standard library. Integers are rounded toward zero.
inline Tensor DrawTensor(std::mt19937_64& random, const Type& type, double low, double high) {
  std::vector<double> values(type.elements());
  for (double& value : values) value = low + (high - low) * std::ldexp(static_cast<double>(random() >> 40), -24);
  return Tensor::FromValues(type, values);
}

}  // namespace tandem::reproduce

#endif  // TESTING_REPRODUCE_DRAW_H_
