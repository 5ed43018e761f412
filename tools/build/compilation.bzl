"""Decides how a target's sources are compiled: one by one or as a unit, and with or without the precompiled header."""

load("//tools/build/precompiled:rules.bzl", "can_use_precompiled_header", "precompiled_objects")
load(":unity.bzl", "UNITY_COPTS", "unity_source")

def _uses_gtest(deps):
    return type(deps) == "list" and any(["//third_party:gtest" in str(dep) for dep in deps])

def compilation(name, srcs, copts, deps, unity, testonly, others, implementation_deps = None):
    """The attributes of a C++ rule that say what to compile, and how.

    Args:
      name: the rule.
      srcs: its sources and private headers.
      copts: its compiler flags.
      deps: its libraries.
      unity: whether the .cc files are to be one unit.
      testonly: whether only tests may use it.
      others: its other attributes, by name.
      implementation_deps: a list if the rule is a cc_library, whose users must not be recompiled when a source changes.

    Returns:
      The attributes, by name.
    """
    private_deps = []
    if unity:
        parts = [source for source in srcs if source.endswith(".cc")]
        unity_source(name, parts)
        srcs = [source for source in srcs if source not in parts] + [name + ".unity.cc"]
        copts = copts + UNITY_COPTS
        private_deps.append(name + ".parts")

    if testonly and can_use_precompiled_header(srcs, copts, others):
        units = [source for source in srcs if source.endswith(".cc")]
        srcs = [source for source in srcs if source not in units]
        header = "//tools/build/precompiled:" + ("gtest" if _uses_gtest(deps) else "sdk")
        precompiled_objects(
            name = name + ".compiled",
            srcs = units,
            hdrs = [source for source in srcs if source.endswith((".h", ".inc"))] + others.get("hdrs", []) + others.get("textual_hdrs", []),
            header = header,
            copts = copts,
            deps = deps + (implementation_deps or []) + private_deps,
            tags = others.get("tags"),
            target_compatible_with = others.get("target_compatible_with"),
            testonly = True,
            visibility = ["//visibility:private"],
        )
        srcs.append(name + ".compiled")
        private_deps.append(header + ".code")

    if unity:
        # GCC takes the parts for headers, since they are included.
        copts = copts + ["-Wno-subobject-linkage"]
    if implementation_deps == None:
        return {"copts": copts, "deps": deps + private_deps, "srcs": srcs}
    return {"copts": copts, "deps": deps, "implementation_deps": implementation_deps + private_deps, "srcs": srcs}
