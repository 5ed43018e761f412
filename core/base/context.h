#ifndef CORE_BASE_CONTEXT_H_
#define CORE_BASE_CONTEXT_H_

#include "tandem/error.h"

namespace tandem::core {

// Runs `body`, and puts "PLACE: " before the message of any Error that it throws. `place` is called only then.
template <class Place, class Body>
decltype(auto) InContext(const Place& place, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    Fail(error.code(), place(), ": ", error.what());
  }
}

}  // namespace tandem::core

#endif  // CORE_BASE_CONTEXT_H_
