"""The package of one family of ops."""

load("//tools/build:cc.bzl", "tandem_cc_library")
load("//tools/build:plugin.bzl", "tandem_plugin")

def op_family(name, case_deps = [], **kwargs):
    """Builds the family's plugin as the public group `plugins`, and cases.cc as `cases`.

    That library adds the cases (see op_case.h) to any test that links it.

    Args:
      name: the family.
      case_deps: the libraries of cases.cc, apart from op_case.h and the builders of the basic ops.
      **kwargs: passed to tandem_plugin.
    """
    tandem_plugin(name = name, **kwargs)
    native.filegroup(name = "plugins", srcs = [name], visibility = ["//:__subpackages__"])
    tandem_cc_library(
        name = "cases",
        testonly = True,
        srcs = ["cases.cc"],
        # Cases take longer to optimise than to run.
        copts = ["-O0"],
        visibility = ["//testing:__subpackages__"],
        deps = case_deps + ["//ops/sdk", "//testing/conformance/ops:op_case"],
        alwayslink = True,
    )
