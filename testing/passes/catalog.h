// The passes that the matrix and the benchmark go through.
#ifndef TESTING_PASSES_CATALOG_H_
#define TESTING_PASSES_CATALOG_H_

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "tandem/plugin.h"

namespace tandem {

// Every loaded pass that can be asked for and is not for tests, sorted. One whose options choose between rewrites is
// there for each of those.
inline std::vector<std::string> StandardPassVariants() {
  const std::map<std::string, std::vector<std::string>> variants = {
      {"amp", {":dtype=bfloat16", ":dtype=float16"}},
      {"pad_matmul", {":min_size=1"}},
      // The matrix's weights are too small for the default.
      {"compress_gradients", {":min_elements=0"}},
      {"shard_optimizer", {":stage=1", ":stage=2", ":stage=3"}},
  };
  std::vector<std::string> specs;
  for (const EntryInfo& entry : ListEntries()) {
    if (entry.interface != TDM_INTERFACE_PASS || GetEntry<TdmPass>(TDM_INTERFACE_PASS, entry.name).required != 0)
      continue;
    if (entry.name.starts_with("test.")) continue;
    const auto found = variants.find(entry.name);
    for (const std::string& options : found == variants.end() ? std::vector<std::string>{""} : found->second) {
      specs.push_back(entry.name + options);
    }
  }
  std::sort(specs.begin(), specs.end());
  return specs;
}

}  // namespace tandem

#endif  // TESTING_PASSES_CATALOG_H_
