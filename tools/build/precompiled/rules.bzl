"""Compiles Tandem's unoptimised test code against a precompiled header.

Most of such a unit's time goes on the standard library, the SDK and GoogleTest: parsing them, instantiating their
templates and emitting their inline functions. Clang's precompiled headers save all three, and GCC's only the first, so
these rules run Clang, on the GCC toolchain's headers. Everything that ships is compiled by GCC, which also links the tests.
"""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common", "cc_library")
load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")

# The first group matches the toolchain's flags in //third_party:cc.BUILD.
_FLAGS = [
    "-std=c++20",
    "-DNDEBUG",
    "-fPIC",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-ffunction-sections",
    "-fdata-sections",
] + [
    "-O0",
    "--target=x86_64-conda-linux-gnu",
    "--no-default-config",
    "-no-canonical-prefixes",
    "-fno-addrsig",
    # Bazel rebuilds the header when its sources change, so Clang need not record or compare their times.
    "-Xclang",
    "-fno-pch-timestamp",
    "-Xclang",
    "-fno-validate-pch",
]

# The tests link GCC's sanitizer libraries, which lack this check. .bazelrc says why Abseil must not see ASan.
_ASAN_FLAGS = ["-fno-sanitize=function", "-U__SANITIZE_ADDRESS__", "-D__has_feature(x)=0", "-Wno-builtin-macro-redefined"]

_HeaderInfo = provider(
    doc = "A precompiled header.",
    fields = {"context": "the CompilationContext of what it includes", "file": "the .pch file"},
)

def can_use_precompiled_header(srcs, copts, others):
    """Whether a test-only target's flags agree with the header's. It is never used from another workspace.

    Args:
      srcs: the target's sources.
      copts: its compiler flags.
      others: its other attributes, by name.

    Returns:
      A bool.
    """
    if native.repository_name() != "@" or Label(":sdk").workspace_name:
        return False
    if type(srcs) != "list" or type(copts) != "list" or not any([source.endswith(".cc") for source in srcs]):
        return False
    if any([key in others for key in ["defines", "includes", "local_defines", "strip_include_prefix"]]):
        return False
    code_flags = [flag for flag in copts if not flag.startswith(("-D", "-W", "-fmacro-prefix-map=", "-fvisibility="))]
    return code_flags[-1:] == ["-O0"] and all([flag.startswith("-O") for flag in code_flags])

# Coverage counts and ThreadSanitizer's hooks must come from the compiler whose run-time library is linked.
def _needs_gcc(ctx):
    return ctx.configuration.coverage_enabled or ctx.var.get("sanitizer") == "thread"

def _run_clang(ctx, source, output, flags, context, inputs = []):
    toolchain = find_cc_toolchain(ctx)
    args = ctx.actions.args()
    args.add_all(ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts + _FLAGS)
    args.add_all(_ASAN_FLAGS if ctx.var.get("sanitizer") == "address" else [])
    args.add("--sysroot=" + toolchain.sysroot)
    args.add("--gcc-toolchain=%s/prefix" % ctx.attr._gcc_headers.label.workspace_root)
    args.add_all(context.defines, format_each = "-D%s")
    args.add_all(depset([".", ctx.bin_dir.path], transitive = [context.quote_includes]), before_each = "-iquote")
    args.add_all(context.includes, format_each = "-I%s")
    args.add_all(context.system_includes, before_each = "-isystem")
    args.add_all(flags + ["-c", source, "-o", output])
    ctx.actions.run(
        arguments = [args],
        # Clang records its working directory in the header, and this name for it is the same in every sandbox.
        env = {"PWD": "/proc/self/cwd"},
        executable = ctx.file._clang,
        inputs = depset([source] + inputs, transitive = [ctx.attr._clang_files.files, ctx.attr._gcc_headers.files, context.headers]),
        mnemonic = "ClangCompile",
        outputs = [output],
        progress_message = "Compiling %s" % source.short_path,
    )

def _merged(contexts):
    return cc_common.merge_compilation_contexts(compilation_contexts = contexts)

def _context(deps, headers):
    own = cc_common.create_compilation_context(headers = depset(headers))
    return _merged([dep[CcInfo].compilation_context for dep in deps] + [own])

_TOOLS = {
    "_clang": attr.label(default = "@tandem_clang//:prefix/bin/clang-22", allow_single_file = True),
    "_clang_files": attr.label(default = "@tandem_clang//:compiler_files"),
    "_gcc_headers": attr.label(default = "@tandem_cc//:files_for_clang"),
}

def _precompiled_header(ctx):
    if _needs_gcc(ctx):
        empty = ctx.actions.declare_file(ctx.label.name + ".empty.c")
        ctx.actions.write(empty, "")
        return [DefaultInfo(files = depset([empty])), _HeaderInfo()]
    context = _context(ctx.attr.deps, [ctx.file.src] + ctx.files.hdrs)
    header = ctx.actions.declare_file(ctx.label.name + ".pch")
    code = ctx.actions.declare_file(ctx.label.name + ".pic.o")
    _run_clang(ctx, ctx.file.src, header, ["-xc++-header", "-fpch-instantiate-templates", "-fpch-codegen"], context)
    _run_clang(ctx, header, code, ["-Wno-unused-command-line-argument"], context)
    return [DefaultInfo(files = depset([code])), _HeaderInfo(context = context, file = header)]

_precompiled_header_rule = rule(
    implementation = _precompiled_header,
    attrs = _TOOLS | {
        "deps": attr.label_list(providers = [CcInfo]),
        "hdrs": attr.label_list(allow_files = [".h"]),
        "src": attr.label(allow_single_file = [".h"]),
    },
    fragments = ["cpp"],
    toolchains = use_cc_toolchain(),
)

def precompiled_header(name, src, deps, hdrs = []):
    """Precompiles a header. Its users leave out its inline functions, and link them from the library NAME.code.

    Args:
      name: the target.
      src: the header.
      deps: the libraries that it includes.
      hdrs: the other headers that it includes.
    """
    _precompiled_header_rule(name = name, src = src, hdrs = hdrs, deps = deps)
    cc_library(name = name + ".code", srcs = [name], linkstatic = True, deps = deps)

def _precompiled_objects(ctx):
    if _needs_gcc(ctx):
        return [DefaultInfo(files = depset(ctx.files.srcs))]
    header = ctx.attr.header[_HeaderInfo]
    own = _context(ctx.attr.deps, ctx.files.hdrs)
    context = _merged([own, header.context])

    # A plugin's version script hides its symbols anyway, and the header was compiled without the flag.
    flags = [flag for flag in ctx.attr.copts if not flag.startswith("-fvisibility=")] + ["-include-pch", header.file]
    objects = []
    for source in ctx.files.srcs:
        objects.append(ctx.actions.declare_file("_objs/%s/%s.pic.o" % (ctx.label.name, source.basename)))
        _run_clang(ctx, source, objects[-1], flags, context, [header.file])

    # For clang-tidy, which reads the sources without the header, and so finds any missing #include.
    return [DefaultInfo(files = depset(objects)), CcInfo(compilation_context = own)]

precompiled_objects = rule(
    doc = "For a C++ rule's `srcs`: the objects of these sources, or the sources themselves where GCC must compile them.",
    implementation = _precompiled_objects,
    attrs = _TOOLS | {
        "copts": attr.string_list(),
        "deps": attr.label_list(providers = [CcInfo]),
        "hdrs": attr.label_list(allow_files = True),
        "header": attr.label(providers = [_HeaderInfo]),
        "srcs": attr.label_list(allow_files = [".cc"]),
    },
    fragments = ["cpp"],
    toolchains = use_cc_toolchain(),
)
