// Between Tandem's element types and the numbers of TensorProto.DataType.
#ifndef PLUGINS_IMPORTERS_ONNX_ELEMENT_TYPE_H_
#define PLUGINS_IMPORTERS_ONNX_ELEMENT_TYPE_H_

#include "tandem/type.h"

namespace tandem::importers::onnx_import {

// Throws for a type that Tandem lacks.
DType ElementType(int64_t number);
int ElementTypeNumber(DType dtype);

}  // namespace tandem::importers::onnx_import

#endif  // PLUGINS_IMPORTERS_ONNX_ELEMENT_TYPE_H_
