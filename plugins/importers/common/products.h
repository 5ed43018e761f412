// Matrix products as NumPy defines them.
#ifndef PLUGINS_IMPORTERS_COMMON_PRODUCTS_H_
#define PLUGINS_IMPORTERS_COMMON_PRODUCTS_H_

#include <string>

#include "tandem/ir.h"

namespace tandem::importers {

// As numpy.matmul. A transpose swaps the last two axes, and leaves a vector as it is.
Value BroadcastMatMul(Value a, Value b, bool transpose_a = false, bool transpose_b = false);
// As numpy.einsum.
Value Einsum(std::string equation, const Values& inputs);

}  // namespace tandem::importers

#endif  // PLUGINS_IMPORTERS_COMMON_PRODUCTS_H_
