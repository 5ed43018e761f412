#ifndef CORE_REGISTRY_OPTIONS_H_
#define CORE_REGISTRY_OPTIONS_H_

#include <span>
#include <string_view>

#include "tandem/attr.h"

namespace tandem::core {

// Reads "key=value,..." and gives a value, of its default's type, for every declared option. A bool may be given by its
// key alone. `subject` names the owner of the options in errors.
Attrs ParseOptions(std::string_view subject, std::span<const TdmOption> declared, std::string_view text);

}  // namespace tandem::core

#endif  // CORE_REGISTRY_OPTIONS_H_
