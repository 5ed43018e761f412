// The program tandem-worker, which the checker starts once for each rank.
#include <signal.h>

#include <cstdio>

#include "check/worker/worker.h"
#include "tandem/embed.h"

int main() {
  // Past a limit on file size, a write is to fail with a message.
  signal(SIGXFSZ, SIG_IGN);
  try {
    tandem::Initialize();
    tandem::harness::Worker* worker = tandem::harness::Worker::Current();
    tandem::Require(worker != nullptr, "this program is started by Tandem's checker; run `tandem` instead");
    return worker->Serve() ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 2;
  }
}
