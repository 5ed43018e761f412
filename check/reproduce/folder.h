// A case as a folder that needs nothing else but Tandem. docs/faults.md gives the format, which is kept for good.
#ifndef CHECK_REPRODUCE_FOLDER_H_
#define CHECK_REPRODUCE_FOLDER_H_

#include <string>

#include "check/model/case.h"

namespace tandem::harness::reproduce {

inline constexpr int kFolderFormat = 1;

// Writes the job's case into the job's folder, and gives the number of its ops. A worker calls this, since it has the
// models, and has loaded just the plugins that the case needs. The functions give a rank's model for each side.
int64_t WriteFolder(const Job& job, const std::function<LoadedModel(int rank)>& load_reference,
                    const std::function<LoadedModel(int rank)>& load_tested);

// Loads the plugins of `launch`, and then those of the folder that these do not stand in for. The case runs as `launch`
// says, apart from its ranks and seed, and from its device if `launch` has none.
Case ReadFolder(const std::string& folder, const LaunchOptions& launch);

}  // namespace tandem::harness::reproduce

#endif  // CHECK_REPRODUCE_FOLDER_H_
