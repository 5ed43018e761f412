// Taking a module through the stages, for one rank.
#ifndef TANDEM_COMPILE_H_
#define TANDEM_COMPILE_H_

#include <optional>
#include <string>
#include <vector>

#include "tandem/ir.h"
#include "tandem/pass.h"

namespace tandem {

// In C, a dictionary of these fields, any of which may be absent.
struct CompileOptions {
  // Each is "NAME" or "NAME:key=value,...". They run at their stages, beside the required passes.
  std::vector<std::string> passes = {};
  // By default the module's own; failing that, rank 0 of as many ranks as its meshes name.
  std::optional<int> rank = {};
  std::optional<int> world_size = {};
  // By default the host, and the device's own communicator.
  std::string device = {};
  std::string communicator = {};
  // The whole shapes of the feeds, by input name. They settle the main program's unknown dimensions.
  Attrs feed_shapes = {};
  // The names of outputs or other values, which become the main program's only outputs.
  std::optional<std::vector<std::string>> fetches = {};
  // The last stage to run: by default the last of all, and for "last-pass" the latest that one of `passes` is in.
  std::string stop_after = {};
};

// In C, a dictionary of these fields.
struct PassReport {
  std::string name;
  std::string stage;
  // Its position in CompileOptions::passes, or -1 for a required pass.
  int index;
  bool changed;
  Numerics numerics;
  double seconds;
};

struct Compiled {
  Module module;
  // In the order in which they ran.
  std::vector<PassReport> passes;
};

// Leaves `module` as it is. A module that has been through some stages goes on from there.
inline Compiled Compile(const Module& module, const CompileOptions& options = {}) {
  Attrs fields{{"passes", options.passes},
               {"device", options.device},
               {"communicator", options.communicator},
               {"feed_shapes", options.feed_shapes},
               {"stop_after", options.stop_after}};
  if (options.rank) fields.set("rank", *options.rank);
  if (options.world_size) fields.set("world_size", *options.world_size);
  if (options.fetches) fields.set("fetches", *options.fetches);
  TdmModule* raw = nullptr;
  TdmAttr report{};
  ThrowIfError(Api().module_compile(module.c(), Attr(fields).c(), &raw, &report));
  Compiled compiled{Module::Adopt(raw), {}};
  for (const Attrs& pass : Attr::Adopt(report).As<std::vector<Attrs>>()) {
    compiled.passes.push_back({pass.get<std::string>("name"), pass.get<std::string>("stage"), pass.get<int>("index"),
                               pass.get<bool>("changed"), static_cast<Numerics>(pass.get<int>("numerics")),
                               pass.get<double>("seconds")});
  }
  return compiled;
}

}  // namespace tandem

#endif  // TANDEM_COMPILE_H_
