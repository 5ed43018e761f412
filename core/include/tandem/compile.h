// Taking a module through the stages, for one rank.
#ifndef TANDEM_COMPILE_H_
#define TANDEM_COMPILE_H_

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tandem/ir.h"
#include "tandem/pass.h"

namespace tandem {

// In C, a dictionary of these fields.
struct PassReport {
  std::string name;
  std::string stage;
  // Its position in CompileOptions::passes, or -1 for a base or required pass.
  int index;
  bool changed;
  Numerics numerics;
  double seconds;
  bool required;
  double approximation = 0;

  static PassReport FromAttr(const Attr& attr) {
    const Attrs fields = attr.AsDict();
    return {fields.get<std::string>("name"),
            fields.get<std::string>("stage"),
            fields.get<int>("index"),
            fields.get<bool>("changed"),
            static_cast<Numerics>(fields.get<int>("numerics")),
            fields.get<double>("seconds"),
            fields.get<bool>("required"),
            fields.get<double>("approximation", 0)};
  }
};

// A pass that does not run where it was listed. In C, a dictionary of these fields.
struct PassNotice {
  std::string name;
  // As PassReport's.
  int index;
  // Otherwise it was moved.
  bool dropped;
  // A sentence with the reason.
  std::string message;

  static PassNotice FromAttr(const Attr& attr) {
    const Attrs fields = attr.AsDict();
    return {fields.get<std::string>("name"), fields.get<int>("index"), fields.get<bool>("dropped"),
            fields.get<std::string>("message")};
  }
};

// In C, a dictionary of these fields, any of which may be absent; the two functions are a TdmPassObserver.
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
  // A pipeline that `passes` are merged into: each runs after the base passes of its stage, unless it must precede one.
  // The base passes, and their order, are the same as they would be alone.
  std::vector<std::string> base_passes = {};
  // Keeps the largest set of the passes that can run together, in the given order where that is legal. Without this, a
  // conflict is an error.
  bool auto_solve_conflict = false;
  // What the PassContext starts with, such as an earlier call's.
  Attrs context = {};
  // Called round every pass, required ones too. They must not change the module, and must clone it to keep it. Before a
  // pass, `changed` and `seconds` are not yet known.
  std::function<void(const PassReport&, const Module&)> before_pass = nullptr;
  std::function<void(const PassReport&, const Module&)> after_pass = nullptr;
};

// In C, the report is a dictionary of the fields after `module`.
struct Compiled {
  Module module;
  // In the order in which they ran.
  std::vector<PassReport> passes;
  std::vector<PassNotice> notices = {};
  // What the passes left in their PassContext.
  Attrs context = {};
};

// A pass failed, or left an invalid program. In C, the report then has the pass's PassReport as `failed_pass`.
class PassError : public Error {
 public:
  PassError(const Error& error, PassReport pass) : Error(error), pass_(std::move(pass)) {}
  const PassReport& pass() const { return pass_; }

 private:
  PassReport pass_;
};

namespace internal {

inline Attr ToAttr(const CompileOptions& options) {
  Attrs fields{{"passes", options.passes},
               {"base_passes", options.base_passes},
               {"auto_solve_conflict", options.auto_solve_conflict},
               {"context", options.context},
               {"device", options.device},
               {"communicator", options.communicator},
               {"feed_shapes", options.feed_shapes},
               {"stop_after", options.stop_after}};
  if (options.rank) fields.set("rank", *options.rank);
  if (options.world_size) fields.set("world_size", *options.world_size);
  if (options.fetches) fields.set("fetches", *options.fetches);
  return fields;
}

template <auto CompileOptions::* kFunction>
TdmError* Notify(void* options, TdmAttr report, TdmModule* module) {
  return CatchErrors([&] {
    const auto& function = static_cast<const CompileOptions*>(options)->*kFunction;
    if (function) function(PassReport::FromAttr(Attr::FromC(report)), Module(module));
  });
}

}  // namespace internal

// Leaves `module` as it is, also if a pass fails. A module that has been through some stages goes on from there.
inline Compiled Compile(const Module& module, const CompileOptions& options = {}) {
  const TdmPassObserver observer{TDM_END_OF(TdmPassObserver, after), const_cast<CompileOptions*>(&options),
                                 internal::Notify<&CompileOptions::before_pass>,
                                 internal::Notify<&CompileOptions::after_pass>};
  TdmModule* raw = nullptr;
  TdmAttr written{};
  TdmError* failure = Api().module_compile(module.c(), internal::ToAttr(options).c(), &observer, &raw, &written);
  const Attrs report = written.kind == TDM_ATTR_DICT ? Attr::Adopt(written).AsDict() : Attrs();
  try {
    ThrowIfError(failure);
  } catch (const Error& error) {
    if (report.has("failed_pass")) throw PassError(error, report.get<PassReport>("failed_pass"));
    throw;
  }
  return {Module::Adopt(raw), report.get<std::vector<PassReport>>("passes"),
          report.get<std::vector<PassNotice>>("notices"), report.get<Attrs>("context")};
}

// A list of passes whose conflicts are settled. In C, the solution is a dictionary of `passes`, `names` and `notices`.
class PassManager {
 public:
  // Throws for an unknown pass or option and, unless `options.auto_solve_conflict`, for a conflict or failed
  // self-check.
  explicit PassManager(CompileOptions options) : options_(std::move(options)) {
    TdmAttr solution{};
    ThrowIfError(Api().passes_solve(internal::ToAttr(options_).c(), &solution));
    solution_ = Attr::Adopt(solution).AsDict();
  }

  // The base and other passes that will run, in order: as they were given, and without their options.
  std::vector<std::string> passes() const { return solution_.get<std::vector<std::string>>("passes"); }
  std::vector<std::string> names() const { return solution_.get<std::vector<std::string>>("names"); }
  std::vector<PassNotice> notices() const { return solution_.get<std::vector<PassNotice>>("notices"); }

  // Compiles each module, which is a startup and a main program, with a context of its own.
  std::vector<Compiled> Apply(const std::vector<Module>& modules) const {
    std::vector<Compiled> compiled;
    compiled.reserve(modules.size());
    for (const Module& module : modules) compiled.push_back(Compile(module, options_));
    return compiled;
  }

 private:
  CompileOptions options_;
  Attrs solution_;
};

// The pipeline of -O for `beside.device`, in a legal order. It leaves out the passes that `beside` names, and those
// that cannot run with them.
inline std::vector<std::string> RecommendedPasses(const CompileOptions& beside = {}) {
  TdmAttr names{};
  ThrowIfError(Api().passes_recommend(internal::ToAttr(beside).c(), &names));
  return Attr::Adopt(names).As<std::vector<std::string>>();
}

}  // namespace tandem

#endif  // TANDEM_COMPILE_H_
