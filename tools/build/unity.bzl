"""Compiles a target's sources as one translation unit.

Each unit that includes the SDK takes GCC some 3 s to instantiate and emit the same inline code, however short it is. The
price of paying that once is that the sources' private names must differ.
"""

load("@rules_cc//cc:defs.bzl", "cc_library")

def _unity_source(ctx):
    # From the root of the repository, which is on the include path.
    paths = [(source.label.package + "/" + source.label.name).lstrip("/") for source in ctx.attr.srcs]
    ctx.actions.write(ctx.outputs.out, "".join(['#include "%s"\n' % path for path in paths]))

_unity_source_rule = rule(
    implementation = _unity_source,
    attrs = {
        "out": attr.output(),
        "srcs": attr.label_list(allow_files = [".cc"]),
    },
)

# The parts keep their paths in messages and ops' locations.
UNITY_COPTS = ["-fmacro-prefix-map=./="]

def unity_source(name, parts):
    """Declares NAME.unity.cc, which includes the parts, and NAME.parts, a library that offers them to it.

    Args:
      name: the target that compiles them.
      parts: the .cc files.
    """
    private = ["//visibility:private"]
    _unity_source_rule(name = name + ".unity", srcs = parts, out = name + ".unity.cc", visibility = private)
    cc_library(name = name + ".parts", textual_hdrs = parts, visibility = private)
