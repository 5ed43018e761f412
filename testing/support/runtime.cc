// Connects a test to the core and loads the plugins in its runfiles, before any test is registered.
#include "tandem/embed.h"

namespace {

struct Runtime {
  Runtime() { tandem::Initialize(); }
};

[[gnu::init_priority(101)]] const Runtime kRuntime;

}  // namespace
