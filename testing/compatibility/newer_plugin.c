/* A plugin of the next major version. Only the first two fields of its definition are what they are today. */
#include "tandem/c/api.h"

const TdmPluginDefinition* TandemPlugin(void) {
  static const TdmPluginDefinition definition = {TDM_END_OF(TdmPluginDefinition, abi_version), TDM_ABI_VERSION + 1,
                                                 NULL};
  return &definition;
}
