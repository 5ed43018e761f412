// The wording that the errors of all importers share.
#ifndef PLUGINS_IMPORTERS_COMMON_ERRORS_H_
#define PLUGINS_IMPORTERS_COMMON_ERRORS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>

namespace tandem::importers {

// Puts `place` before the message of whatever `work` throws. A parsing library's exceptions become InvalidArgument.
void At(std::string place, const std::function<void()>& work);

// Gathers the ops that an importer lacks, so that the user learns of them all from one error.
class UnsupportedOps {
 public:
  // `node` says where the model uses the op, as in "node 'fc1' (Gemm)".
  void Add(const std::string& op, const std::string& node);
  // Throws Unimplemented with a line for each op, and then `remedy`.
  [[noreturn]] void Throw(const std::string& remedy) const;

 private:
  struct Uses {
    int64_t count;
    std::string first;
  };

  std::map<std::string, Uses> uses_;
};

}  // namespace tandem::importers

#endif  // PLUGINS_IMPORTERS_COMMON_ERRORS_H_
