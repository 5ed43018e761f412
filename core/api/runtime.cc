// The registry, the compiler, scopes and executors.
#include "core/api/table.h"
#include "core/compiler/pass_list.h"
#include "core/compiler/pass_manager.h"
#include "core/executor/executor.h"
#include "core/executor/explanation.h"
#include "core/ir/transform.h"
#include "core/registry/loader.h"
#include "core/registry/options.h"

namespace tandem::core {
namespace {

// clang-format off
Scope* In(const TdmScope* handle) { return reinterpret_cast<Scope*>(const_cast<TdmScope*>(handle)); }
Executor* In(const TdmExecutor* handle) { return reinterpret_cast<Executor*>(const_cast<TdmExecutor*>(handle)); }
// clang-format on

Attrs Dictionary(const TdmAttr& attr) { return attr.kind == TDM_ATTR_NONE ? Attrs() : Attr::FromC(attr).AsDict(); }

void AddRegistryFunctions(TdmApi& api) {
  api.registry_add = [](TdmRegistrar* registrar, const char* interface, int32_t version, const char* name,
                        const void* entry) {
    return CatchErrors([&] { registrar->pending.push_back({interface, version, name, entry, registrar->file}); });
  };
  api.registry_find = [](const char* interface, int32_t version, const char* name) {
    return FindRegistered(interface, version, name);
  };
  api.registry_get = [](const char* interface, int32_t version, const char* name, const void** entry) {
    return CatchErrors([&] { *entry = GetRegistered(interface, version, name); });
  };
  api.registry_list = [](TdmAttr* entries) {
    return CatchErrors([&] {
      // Every compilation asks, and the registry only grows.
      thread_local Attr cached = std::vector<Attrs>();
      if (RegistrationCount() != cached.c().count) {
        const std::vector<Registration> all = AllRegistrations();
        std::vector<Attrs> list;
        list.reserve(all.size());
        for (const Registration& each : all) {
          list.push_back(
              {{"interface", each.interface}, {"version", each.version}, {"name", each.name}, {"file", each.file}});
        }
        cached = list;
      }
      *entries = Attr(cached).Detach();
    });
  };
  api.plugin_load = [](const char* path) { return CatchErrors([&] { LoadPlugin(path); }); };
  api.plugin_load_standard = [] { return CatchErrors([] { LoadStandardPlugins(); }); };
  api.plugin_folder = [](TdmAttr* path) { return CatchErrors([&] { *path = Attr(StandardPluginFolder()).Detach(); }); };
  api.plugin_list_on_demand = [](TdmAttr* files) {
    return CatchErrors([&] {
      Attrs by_name;
      for (const auto& [name, paths] : OnDemandPlugins()) by_name.set(name, paths);
      *files = Attr(by_name).Detach();
    });
  };
  api.options_parse = [](const char* subject, const TdmOption* options, int32_t count, const char* text,
                         TdmAttr* values) {
    return CatchErrors(
        [&] { *values = Attr(ParseOptions(subject, {options, static_cast<size_t>(count)}, text)).Detach(); });
  };
}

void AddCompilerFunctions(TdmApi& api) {
  api.module_compile = [](const TdmModule* module, TdmAttr options, const TdmPassObserver* observer,
                          TdmModule** compiled, TdmAttr* report) {
    Attrs fields;
    TdmError* error = CatchErrors([&] {
      ModulePtr copy = Clone(*Module::From(module));
      CompileInPlace(*copy, Dictionary(options), observer, &fields);
      *compiled = copy.release()->handle();
    });
    *report = Attr(fields).Detach();
    return error;
  };
  api.module_explain = [](const TdmModule* module, TdmAttr options, TdmModule** planned, TdmAttr* explanation) {
    return CatchErrors([&] {
      ModulePtr copy = Clone(*Module::From(module));
      *explanation = Attr(ExplainInPlace(*copy, Dictionary(options))).Detach();
      *planned = copy.release()->handle();
    });
  };
  api.passes_solve = [](TdmAttr options, TdmAttr* solution) {
    return CatchErrors([&] { *solution = Attr(SolvePasses(Dictionary(options), Stages()).ToAttrs()).Detach(); });
  };
  api.passes_recommend = [](TdmAttr options, TdmAttr* names) {
    return CatchErrors([&] { *names = Attr(RecommendPasses(Dictionary(options), Stages())).Detach(); });
  };
  api.op_has_kernel = [](TdmOp* op, const char* device, int32_t* found) {
    return CatchErrors([&] { *found = HasKernel(*reinterpret_cast<Op*>(op), device) ? 1 : 0; });
  };
}

void AddScopeFunctions(TdmApi& api) {
  api.scope_create = [] { return reinterpret_cast<TdmScope*>(new Scope); };
  api.scope_destroy = [](TdmScope* scope) { delete In(scope); };
  api.scope_names = [](const TdmScope* scope, TdmAttr* names) {
    return CatchErrors([&] { *names = Attr(In(scope)->Names()).Detach(); });
  };
  api.scope_get = [](const TdmScope* scope, const char* name, TdmAttr* tensor) {
    return CatchErrors([&] { *tensor = Attr(In(scope)->Get(name)).Detach(); });
  };
  api.scope_set = [](TdmScope* scope, const char* name, TdmAttr tensor) {
    return CatchErrors([&] { In(scope)->Set(name, Attr::FromC(tensor).AsTensor()); });
  };
}

void AddExecutorFunctions(TdmApi& api) {
  api.executor_create = [](TdmAttr options, TdmExecutor** executor) {
    return CatchErrors([&] { *executor = reinterpret_cast<TdmExecutor*>(new Executor(Dictionary(options))); });
  };
  api.executor_destroy = [](TdmExecutor* executor) { delete In(executor); };
  api.executor_scope = [](TdmExecutor* executor) { return reinterpret_cast<TdmScope*>(&In(executor)->scope()); };
  api.executor_run = [](TdmExecutor* executor, const TdmModule* module, int32_t which, TdmScope* scope, TdmAttr feeds,
                        TdmAttr fetches, TdmAttr* results) {
    return CatchErrors([&] {
      const ModulePtr empty = module == nullptr ? Module::Create() : nullptr;
      *results = Attr(In(executor)->Run(module == nullptr ? *empty : *Module::From(module), which,
                                        scope == nullptr ? In(executor)->scope() : *In(scope), Dictionary(feeds),
                                        Attr::FromC(fetches)))
                     .Detach();
    });
  };
  api.executor_statistics = [](const TdmExecutor* executor, TdmAttr* statistics) {
    return CatchErrors([&] { *statistics = Attr(In(executor)->Statistics()).Detach(); });
  };
  api.executor_take_profile = [](TdmExecutor* executor, TdmAttr* events) {
    return CatchErrors([&] { *events = Attr(In(executor)->TakeProfile()).Detach(); });
  };
}

}  // namespace

void AddRuntimeFunctions(TdmApi& api) {
  AddRegistryFunctions(api);
  AddCompilerFunctions(api);
  AddScopeFunctions(api);
  AddExecutorFunctions(api);
}

}  // namespace tandem::core

extern "C" const TdmApi* TandemGetApi(int32_t abi_version) {
  static const TdmApi* table = [] {
    static TdmApi api;
    api.size = TDM_END_OF(TdmApi, module_explain);
    tandem::core::AddDiagnosticFunctions(api);
    tandem::core::AddIrFunctions(api);
    tandem::core::AddRuntimeFunctions(api);
    // The core shares the SDK's value types and errors, so it is a user of the table too.
    return tandem::internal::api_table = &api;
  }();
  return abi_version == TDM_ABI_VERSION ? table : nullptr;
}
