"""Builds a Tandem plugin: a shared object that exports one symbol and links nothing of the core."""

load("@rules_cc//cc:defs.bzl", "cc_binary")
load(":cc.bzl", "RUNTIME", "WARNINGS", "is_in_tandem")
load(":compilation.bzl", "compilation")

def _plugin(ctx):
    library = ctx.file.library
    runfiles = ctx.runfiles([library]).merge(ctx.attr.library[DefaultInfo].default_runfiles)
    if ctx.attr.autoload:
        # The library stays where its run paths are right; the loader follows this note to it.
        note = ctx.actions.declare_file(ctx.label.name + ".path")
        ctx.actions.write(note, "%s/%s" % (ctx.workspace_name, library.short_path))
        folder = "tandem_plugins/" + (ctx.attr.on_demand + "/" if ctx.attr.on_demand else "")
        runfiles = runfiles.merge(ctx.runfiles(root_symlinks = {folder + note.basename: note}))
    return [DefaultInfo(files = depset([library]), runfiles = runfiles)]

_plugin_rule = rule(
    implementation = _plugin,
    attrs = {
        "autoload": attr.bool(),
        "library": attr.label(allow_single_file = True),
        "on_demand": attr.string(),
    },
)

def tandem_plugin(name, srcs = None, deps = [], copts = [], linkopts = [], autoload = True, on_demand = "", testonly = False, unity = False, **kwargs):
    """Builds NAME.so.

    Args:
      name: the target. Plugins that load together need different names.
      srcs: the sources; NAME.cc by default.
      deps: libraries, apart from the SDK.
      copts: more compiler flags.
      linkopts: more linker flags.
      autoload: whether a test or binary that has the plugin in its `data` loads it unasked.
      on_demand: if given, it loads only once a device, communicator or importer of this name is looked up.
      testonly: whether only tests may use it.
      unity: whether to compile the sources as one unit, which is sooner done. Their private names must differ.
      **kwargs: common attributes, such as visibility; and `data`, `defines` and `includes`.
    """
    version_script = Label(":plugin.lds")
    strict = not testonly and is_in_tandem()
    for_library = {key: kwargs.pop(key) for key in ["data", "defines", "includes"] if key in kwargs}

    # Tandem's own plugins name the parts that they use, so as not to be rebuilt for the others.
    sdk = Label("//core:sdk" if is_in_tandem() else ":whole_sdk")
    sources = compilation(
        name = name,
        srcs = [name + ".cc"] if srcs == None else srcs,
        copts = WARNINGS + (["-Werror"] if strict else []) + ["-fvisibility=hidden"] + copts,
        unity = unity,
        deps = deps + [sdk, RUNTIME],
        testonly = testonly,
        others = for_library | kwargs,
    )
    cc_binary(
        name = name + ".so",
        additional_linker_inputs = [version_script],
        linkopts = [
            "-Wl,--version-script=$(location %s)" % version_script,
            "-Wl,--no-undefined",
            # Where the libraries are once installed.
            "-Wl,-rpath,$$ORIGIN/../.." + ("/.." if on_demand else ""),
        ] + linkopts,
        linkshared = True,
        testonly = testonly,
        **(sources | for_library | kwargs)
    )
    _plugin_rule(
        name = name,
        library = name + ".so",
        autoload = autoload,
        on_demand = on_demand,
        testonly = testonly,
        **kwargs
    )
