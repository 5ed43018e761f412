// The fixture's options. They add a test's own code to a request, whose fields check/messages/check.proto describes.
#ifndef TESTING_HARNESS_OPTIONS_H_
#define TESTING_HARNESS_OPTIONS_H_

#include <functional>
#include <vector>

#include "tandem/check.h"
#include "tandem/ir.h"

namespace tandem::harness {

// A model written in C++. Both functions are called in the workers.
struct Model {
  // Fills a module that has the run's mesh (see Meshes), and its `seed`, `rank` and `world_size` attributes. A global
  // model ignores the rank. One that is written per rank communicates, or sets the module's `per_rank` attribute.
  std::function<void(const Module& module, const Attrs& arguments)> build;
  // Gives a step's feeds, in the order of the main program's inputs. A global model gives every rank the whole batch.
  std::function<std::vector<Tensor>(const Module& module, const Attrs& arguments, int64_t step)> read_batch = nullptr;
};

// Makes one side's results comparable with the other's. It gets what one rank fetched at each step, and gives any
// number of sets of named tensors. It is called in the workers, for float64 runs too, so it must keep element types.
using Alignment = std::function<std::vector<Attrs>(bool with_passes, std::vector<Attrs> steps)>;

// A test that changes `tolerance.rtol` or `tolerance.atol` gets the fixed rule, as --rtol and --atol do.
struct CheckOptions : Request {
  Alignment align = nullptr;
};

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_OPTIONS_H_
