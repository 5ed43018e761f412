// Opening a model's files. Nothing that a file says is trusted.
#ifndef PLUGINS_IMPORTERS_COMMON_FILES_H_
#define PLUGINS_IMPORTERS_COMMON_FILES_H_

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>

#include "tandem/tensor.h"

namespace tandem::importers {

// Throws unless it is a regular file that holds its data, and not a Git LFS pointer to it. `what` names it in errors.
std::ifstream OpenModelFile(const std::filesystem::path& path, const std::string& what);

// Reads the raw elements of a tensor from byte `offset` on. The file's size is checked before anything is allocated.
Tensor ReadWeightFile(const std::filesystem::path& path, const Type& type, int64_t offset);

}  // namespace tandem::importers

#endif  // PLUGINS_IMPORTERS_COMMON_FILES_H_
