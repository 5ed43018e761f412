"""Compiles a target's sources as one translation unit.

Each unit that includes the SDK takes some 3 s to instantiate and emit the same inline code, however short it is. The
price of paying that once is that the sources' private names must differ.
"""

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

def compilation(name, srcs, copts, deps, unity, implementation_deps = None):
    """The attributes of a C++ rule that say what to compile, and how.

    Args:
      name: the rule.
      srcs: its sources and private headers.
      copts: its compiler flags.
      deps: its libraries.
      unity: whether the .cc files are to be one unit.
      implementation_deps: a list if the rule is a cc_library, whose users must not be recompiled when a source changes.

    Returns:
      The attributes, by name.
    """
    attributes = {"copts": copts, "deps": deps, "srcs": srcs}
    if implementation_deps != None:
        attributes["implementation_deps"] = implementation_deps
    if not unity:
        return attributes

    parts = [source for source in srcs if source.endswith(".cc")]
    private = ["//visibility:private"]
    _unity_source_rule(name = name + ".unity", srcs = parts, out = name + ".unity.cc", visibility = private)
    native.cc_library(name = name + ".parts", textual_hdrs = parts, visibility = private)
    hidden_deps = "deps" if implementation_deps == None else "implementation_deps"
    return attributes | {
        # The parts keep their paths in messages and ops' locations, and are no headers for all that they are included.
        "copts": copts + ["-fmacro-prefix-map=./=", "-Wno-subobject-linkage"],
        "srcs": [source for source in srcs if source not in parts] + [name + ".unity.cc"],
        hidden_deps: attributes[hidden_deps] + [name + ".parts"],
    }
