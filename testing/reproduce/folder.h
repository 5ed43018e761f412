// A case as a folder that needs nothing else but Tandem. docs/faults.md gives the format, which is kept for good.
#ifndef TESTING_REPRODUCE_FOLDER_H_
#define TESTING_REPRODUCE_FOLDER_H_

#include <string>

#include "testing/harness/session.h"

namespace tandem::reproduce {

inline constexpr int kFolderFormat = 1;

// `found` is the result to keep with it, for people. `against` is what the option of that name loads to. The outside
// plugins are those that this process has loaded.
void WriteFolder(const std::string& folder, const harness::Case& subject, const harness::CheckResult& found,
                 const std::vector<Module>& against = {});

// Loads the plugins of `launch`, and then those of the folder that these do not stand in for. The case runs as `launch`
// says, apart from its ranks and seed, and from its device if `launch` has none.
harness::Case ReadFolder(const std::string& folder, const harness::LaunchOptions& launch);

}  // namespace tandem::reproduce

#endif  // TESTING_REPRODUCE_FOLDER_H_
