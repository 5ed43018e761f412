"""Rules for CUDA sources. Their targets are skipped without --config=cuda."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")
load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load(":cc.bzl", "WARNINGS", "tandem_cc_library")

_NVCC_FLAGS = [
    "-std=c++20",
    "-O2",
    "-DNDEBUG",
    "--expt-relaxed-constexpr",
    # As on the CPU, a multiply and an add are fused only where the source asks for it.
    "--fmad=false",
    # Machine code for Ampere and Hopper, and PTX for later GPUs.
    "--generate-code=arch=compute_80,code=[sm_80,sm_90,compute_80]",
    "--compress-mode=size",
    # With this and a fixed seed, no temporary file's name enters the object.
    "--objdir-as-tempdir",
    "--Werror=all-warnings",
]

_HOST_FLAGS = WARNINGS + ["-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-no-canonical-prefixes"]

def if_cuda(targets):
    """The targets under --config=cuda, and otherwise none."""
    return select({Label("//third_party/cuda:enabled"): targets, "//conditions:default": []})

def is_nvidia_library(file):
    """Whether a runfile is one of NVIDIA's shared libraries, which no archive of Tandem's holds."""
    return file.basename.startswith(("libcublas", "libcudart", "libnccl.", "libnvrtc"))

def _cuda_objects(ctx):
    toolchain = find_cc_toolchain(ctx)
    context = cc_common.merge_compilation_contexts(
        compilation_contexts = [dep[CcInfo].compilation_context for dep in ctx.attr.deps],
    )
    toolkit = ctx.files._toolkit
    nvcc = [file for file in toolkit if file.basename == "nvcc"][0]
    objects = []
    for source in ctx.files.srcs:
        output = ctx.actions.declare_file("_objs/%s/%s.pic.o" % (ctx.label.name, source.basename))
        args = ctx.actions.args()
        args.add_all(_NVCC_FLAGS + ctx.attr.copts)
        args.add("--frandom-seed=" + source.short_path)
        args.add("--compiler-bindir=" + toolchain.compiler_executable)
        args.add_joined("--compiler-options", _HOST_FLAGS + ["--sysroot=" + toolchain.sysroot], join_with = ",")
        args.add_all(context.defines, format_each = "-D%s")
        args.add_all(depset(["."], transitive = [context.quote_includes, context.includes]), format_each = "-I%s")
        args.add_all(context.system_includes, before_each = "-isystem")
        args.add_all(["-c", source, "-o", output])
        ctx.actions.run(
            arguments = [args],
            executable = nvcc,
            inputs = depset([source] + ctx.files.hdrs + toolkit, transitive = [context.headers, toolchain.all_files]),
            mnemonic = "CudaCompile",
            outputs = [output],
            progress_message = "Compiling %s" % source.short_path,
            use_default_shell_env = True,
        )
        objects.append(output)
    return [DefaultInfo(files = depset(objects))]

_cuda_objects_rule = rule(
    implementation = _cuda_objects,
    attrs = {
        "copts": attr.string_list(),
        "deps": attr.label_list(providers = [CcInfo]),
        "hdrs": attr.label_list(allow_files = True),
        "srcs": attr.label_list(allow_files = [".cu"]),
        "_toolkit": attr.label(default = "//third_party/cuda:compiler_files"),
    },
    toolchains = use_cc_toolchain(),
)

def tandem_cuda_library(name, srcs, hdrs = [], deps = [], nvcc_flags = [], testonly = False, **kwargs):
    """A C++ library with CUDA sources, linked with the CUDA runtime.

    Args:
      name: the target.
      srcs: .cu files, which nvcc compiles, and C++ sources and private headers.
      hdrs: the public headers.
      deps: C++ libraries.
      nvcc_flags: more flags for the .cu files.
      testonly: whether only tests may use it.
      **kwargs: passed to cc_library.
    """
    deps = deps + [Label("//third_party/cuda:cudart")]
    others = [source for source in srcs if not source.endswith(".cu")]
    _cuda_objects_rule(
        name = name + ".objects",
        srcs = [source for source in srcs if source.endswith(".cu")],
        hdrs = hdrs + [source for source in others if not source.endswith(".cc")],
        copts = nvcc_flags,
        testonly = testonly,
        deps = deps,
    )
    tandem_cc_library(
        name = name,
        srcs = others + [name + ".objects"],
        hdrs = hdrs,
        linkstatic = True,
        testonly = testonly,
        deps = deps,
        **kwargs
    )
