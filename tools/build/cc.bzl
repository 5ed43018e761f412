"""C++ rules with Tandem's warnings and run-time libraries."""

WARNINGS = ["-Wall", "-Wextra"]

RUNTIME = Label("//third_party:runtime")

def tandem_cc_library(name, copts = [], testonly = False, **kwargs):
    native.cc_library(
        name = name,
        copts = WARNINGS + ([] if testonly else ["-Werror"]) + copts,
        testonly = testonly,
        **kwargs
    )

def tandem_cc_binary(name, copts = [], deps = [], **kwargs):
    native.cc_binary(name = name, copts = WARNINGS + ["-Werror"] + copts, deps = deps + [RUNTIME], **kwargs)

def tandem_cc_test(name, srcs = None, copts = [], deps = [], size = "small", **kwargs):
    """A GoogleTest binary.

    Args:
      name: the target; its source is NAME.cc unless `srcs` is given.
      srcs: the sources.
      copts: more compiler flags.
      deps: libraries, apart from GoogleTest.
      size: Bazel's test size.
      **kwargs: passed to cc_test.
    """
    native.cc_test(
        name = name,
        srcs = [name + ".cc"] if srcs == None else srcs,
        # Test bodies take longer to optimise than to run.
        copts = WARNINGS + ["-O0"] + copts,
        deps = deps + [Label("//third_party:gtest_main"), RUNTIME],
        size = size,
        **kwargs
    )
