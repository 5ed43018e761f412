// Paddle's .pdiparams files. They hold raw tensors and no names, and nothing in them is pickled.
#ifndef PLUGINS_IMPORTERS_PADDLE_WEIGHT_FILE_H_
#define PLUGINS_IMPORTERS_PADDLE_WEIGHT_FILE_H_

#include <map>
#include <string>

#include "tandem/tensor.h"

namespace tandem::importers::paddle_import {

// Throws unless the file holds exactly the tensors of `types`, in the order of their names.
std::map<std::string, Tensor> ReadWeights(const std::string& path, const std::map<std::string, Type>& types);

}  // namespace tandem::importers::paddle_import

#endif  // PLUGINS_IMPORTERS_PADDLE_WEIGHT_FILE_H_
