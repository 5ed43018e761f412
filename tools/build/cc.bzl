"""C++ rules with Tandem's warnings and run-time libraries."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")
load(":compilation.bzl", "compilation")

WARNINGS = ["-Wall", "-Wextra"]

RUNTIME = Label("//third_party:runtime")

def is_in_tandem():
    """Whether the calling BUILD file is Tandem's, and not that of a workspace which uses it."""
    return native.repository_name() == "@" + RUNTIME.workspace_name

def _runfiles_group(ctx):
    runfiles = ctx.runfiles(ctx.files.srcs).merge_all([src[DefaultInfo].default_runfiles for src in ctx.attr.srcs])
    return [DefaultInfo(files = depset(ctx.files.srcs), runfiles = runfiles)]

runfiles_group = rule(
    doc = "A filegroup that, as `data`, also brings its sources' runfiles, which plugins need to be found and loaded.",
    implementation = _runfiles_group,
    attrs = {"srcs": attr.label_list(allow_files = True)},
)

def _with_runfiles(name, data, testonly):
    if not data:
        return []
    runfiles_group(name = name + ".data", srcs = data, testonly = testonly)
    return data + [name + ".data"]

def tandem_cc_library(name, srcs = [], copts = [], data = [], deps = [], implementation_deps = [], testonly = False, unity = False, **kwargs):
    kwargs |= compilation(
        name = name,
        srcs = srcs,
        copts = WARNINGS + ([] if testonly else ["-Werror"]) + copts,
        deps = deps,
        implementation_deps = implementation_deps,
        unity = unity,
        testonly = testonly,
        others = kwargs,
    )
    cc_library(
        name = name,
        data = _with_runfiles(name, data, testonly),
        testonly = testonly,
        **kwargs
    )

def tandem_cc_binary(name, srcs = [], copts = [], data = [], deps = [], testonly = False, unity = False, **kwargs):
    kwargs |= compilation(
        name = name,
        srcs = srcs,
        copts = WARNINGS + (["-Werror"] if is_in_tandem() else []) + copts,
        deps = deps + [RUNTIME],
        unity = unity,
        testonly = testonly,
        others = kwargs,
    )
    cc_binary(
        name = name,
        data = _with_runfiles(name, data, testonly),
        testonly = testonly,
        **kwargs
    )

def tandem_cc_test(name, srcs = None, copts = [], data = [], deps = [], size = "small", unity = False, **kwargs):
    """A GoogleTest binary.

    Args:
      name: the target; its source is NAME.cc unless `srcs` is given.
      srcs: the sources.
      copts: more compiler flags.
      data: files and plugins.
      deps: libraries, apart from GoogleTest.
      size: Bazel's test size.
      unity: whether to compile the sources as one unit, which is sooner done. Their private names must differ.
      **kwargs: passed to cc_test.
    """
    kwargs |= compilation(
        name = name,
        srcs = [name + ".cc"] if srcs == None else srcs,
        # Test bodies take longer to optimise than to run.
        copts = WARNINGS + ["-O0"] + copts,
        unity = unity,
        deps = deps + [Label("//third_party:gtest_main"), RUNTIME],
        testonly = True,
        others = kwargs,
    )
    cc_test(
        name = name,
        data = _with_runfiles(name, data, True),
        size = size,
        **kwargs
    )
