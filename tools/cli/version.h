// `tandem --version`. docs/compatibility.md says what each number promises.
#ifndef TOOLS_CLI_VERSION_H_
#define TOOLS_CLI_VERSION_H_

#include <string>

#include "check/model/checkpoint.h"
#include "check/reproduce/folder.h"

namespace tandem::cli {

// The archive's CMake and pkg-config files take theirs from here.
inline constexpr const char* kRelease = "1.0.0";

inline std::string VersionText() {
  // The core keeps these versions to itself. Its text starts with "tandem VERSION", and its binary form has the version
  // in the byte after the magic field and a tag.
  const std::string text = Module().ToText();
  const int text_format = std::stoi(text.substr(text.find(' ')));
  const int binary_format = static_cast<uint8_t>(Module().ToBinary().at(9));
  return Str("tandem ", kRelease, "\nABI version ", TDM_ABI_VERSION, "\nformat versions: .tdm ", text_format,
             ", .tdmb ", binary_format, ", checkpoint ", harness::kCheckpointFormat, ", reproduction folder ",
             harness::reproduce::kFolderFormat);
}

}  // namespace tandem::cli

#endif  // TOOLS_CLI_VERSION_H_
