// The C function table, filled in by one file for each part of the core.
#ifndef CORE_API_TABLE_H_
#define CORE_API_TABLE_H_

#include "tandem/c/api.h"

namespace tandem::core {

void AddDiagnosticFunctions(TdmApi& api);
void AddIrFunctions(TdmApi& api);
void AddRuntimeFunctions(TdmApi& api);

}  // namespace tandem::core

#endif  // CORE_API_TABLE_H_
