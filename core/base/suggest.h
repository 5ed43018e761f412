#ifndef CORE_BASE_SUGGEST_H_
#define CORE_BASE_SUGGEST_H_

#include <string>
#include <string_view>
#include <vector>

namespace tandem::core {

// The end of a message about an unknown name: "; did you mean 'x'?" with the nearest of `known`, or all of a short
// list if none is near, or nothing.
std::string Suggest(std::string_view name, const std::vector<std::string>& known);

}  // namespace tandem::core

#endif  // CORE_BASE_SUGGEST_H_
