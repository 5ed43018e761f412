"""Runs the tests of the Python package with a locked Python."""

load("@rules_shell//shell:sh_test.bzl", "sh_test")
load("//tools/build:cuda.bzl", "if_cuda")

def tandem_pytest(name, srcs = None, python = "@tandem_torch", args = [], data = [], **kwargs):
    """Runs test files under pytest, with the package on the path.

    Args:
      name: the target.
      srcs: the test files; NAME.py by default.
      python: the repository whose Python runs them.
      args: more arguments for pytest.
      data: the files that the tests import or read.
      **kwargs: the attributes of any test.
    """
    srcs = srcs or [name + ".py"]
    interpreter = python + "//:prefix/bin/python"
    sh_test(
        name = name,
        srcs = ["//python:pytest.sh"],
        args = ["$(rootpath %s)" % file for file in [interpreter] + srcs] + args,
        data = srcs + data + [interpreter, python + "//:environment", "//:pyproject.toml", "//python:package"],
        # The GPU plugins change nothing that these test, but would make them run again. The usual
        # @platforms//:incompatible would download rules_license.
        target_compatible_with = if_cuda(["@platforms//os:none"]),
        **kwargs
    )
