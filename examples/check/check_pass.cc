// Usage: check_pass PASS [PLUGIN...]
#include <cstdio>

#include "tandem/check.h"
#include "tandem/embed.h"

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  tandem::Initialize();
  tandem::harness::Request request;
  request.model = "gpt:size=tiny";
  request.ranks = 2;
  request.passes = {argv[1]};
  request.plugins = {argv + 2, argv + argc};
  const tandem::harness::CheckResult result = tandem::harness::Check(request);
  std::puts(ToString(result.verdict));
  if (const auto& blame = result.blame) std::printf("%s broke %s\n", blame->pass.c_str(), blame->op.c_str());
  return result.verdict == tandem::harness::Verdict::kSame ? 0 : 1;
}
