// A model of the zoo and its data, for tests that run it in their own process.
#ifndef TESTING_ZOO_ZOO_MODEL_H_
#define TESTING_ZOO_ZOO_MODEL_H_

#include <optional>
#include <string>

#include "tandem/executor.h"
#include "tandem/plugin.h"
#include "tandem/sharding.h"

namespace tandem {

class ZooModel {
 public:
  ZooModel(const std::string& name, const std::string& options, const std::optional<Mesh>& mesh = {})
      : entry_(GetEntry<TdmModel>(TDM_INTERFACE_MODEL, name)) {
    TdmAttr parsed{};

}  // namespace tandem

#endif  // TESTING_ZOO_ZOO_MODEL_H_
