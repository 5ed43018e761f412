"""Builds a family's library of op cases."""

load("//tools/build:cc.bzl", "tandem_cc_library")

def tandem_op_cases(name = "cases", srcs = ["cases.cc"], deps = []):
    """A library that adds its cases (see op_case.h) to any test that links it.

    Args:
      name: the target.
      srcs: the sources.
      deps: libraries, apart from op_case.h and the builders of the basic ops.
    """
    tandem_cc_library(
        name = name,
        testonly = True,
        srcs = srcs,
        # Cases take longer to optimise than to run.
        copts = ["-O0"],
        visibility = ["//testing:__subpackages__"],
        deps = deps + ["//ops/sdk", "//testing/conformance/ops:op_case"],
        alwayslink = True,
    )
