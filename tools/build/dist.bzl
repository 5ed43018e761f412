"""Packs the command line, the core, the checker, the plugins and the SDK into a relocatable archive."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")
load("@rules_cc//cc:defs.bzl", "CcInfo")
load(":cuda.bzl", "is_nvidia_library")

def _headers(libraries):
    headers = [header for library in libraries for header in library[CcInfo].compilation_context.headers.to_list()]
    return {"include/" + ("/" + header.path).rpartition("/include/")[2]: header for header in headers if "/_virtual_includes/" not in header.path}

def _installed_headers(ctx):
    copies = []
    for place, header in _headers(ctx.attr.headers).items():
        copies.append(ctx.actions.declare_file(ctx.label.name + "/" + place))
        ctx.actions.expand_template(template = header, output = copies[-1])
    return [DefaultInfo(files = depset(copies))]

tandem_installed_headers = rule(
    doc = "NAME/include, laid out as the archive's is, so that a plain compiler command works in a checkout too.",
    implementation = _installed_headers,
    attrs = {"headers": attr.label_list(providers = [CcInfo])},
)

def _libraries(target):
    files = target[DefaultInfo].default_runfiles.files.to_list()
    return [file for file in files if file.short_path.startswith("_solib") and not is_nvidia_library(file)]

def _dist(ctx):
    places = {
        "bin/tandem": ctx.executable.binary,
        "lib/libtandem_check.so": ctx.file.library,
        "lib/tandem/tandem-worker": ctx.executable.worker,
    } | _headers(ctx.attr.headers)
    for target in [ctx.attr.binary] + ctx.attr.plugins:
        places.update({"lib/" + file.basename: file for file in _libraries(target)})

    # A plugin's note in the runfiles lies in the subfolder that the plugin belongs in.
    notes = [link.path for target in ctx.attr.plugins for link in target[DefaultInfo].default_runfiles.root_symlinks.to_list()]
    within = {note.split("/")[-1][:-len("path")] + "so": note.split("/")[1:-1] for note in notes}
    for file in ctx.files.plugins:
        places["/".join(["lib/tandem/plugins"] + within.get(file.basename, []) + [file.basename])] = file
    for file in ctx.files._package_files:
        places[("lib/pkgconfig/" if file.extension == "pc" else "lib/cmake/tandem/") + file.basename] = file

    manifest = ctx.actions.declare_file(ctx.label.name + ".manifest")
    ctx.actions.write(manifest, "".join(["%s %s\n" % (place, file.path) for place, file in places.items()]))
    toolchain = find_cpp_toolchain(ctx)
    ctx.actions.run(
        arguments = [manifest.path, ctx.outputs.out.path],
        env = {
            "COMPILED_IN": " ".join(ctx.attr.compiled_in),
            "LICENCE_FOLDERS": " ".join([file.dirname for file in ctx.files.licences if file.basename == "libraries.txt"]),
            "STRIP": toolchain.strip_executable,
        },
        executable = ctx.file._pack,
        inputs = depset(places.values() + ctx.files.licences + [manifest], transitive = [toolchain.all_files]),
        mnemonic = "TandemDist",
        outputs = [ctx.outputs.out],
        use_default_shell_env = True,
    )

tandem_dist = rule(
    implementation = _dist,
    attrs = {
        "binary": attr.label(executable = True, cfg = "target"),
        "compiled_in": attr.string_list(doc = "The packages whose code is in the archive, but in no library of theirs."),
        "licences": attr.label_list(doc = "The `licences` of the conda repositories that anything comes from."),
        "library": attr.label(allow_single_file = True),
        "worker": attr.label(executable = True, cfg = "target"),
        "out": attr.output(),
        "plugins": attr.label_list(),
        "headers": attr.label_list(providers = [CcInfo]),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
        "_pack": attr.label(default = "//tools/build/dist:pack.sh", allow_single_file = True),
        "_package_files": attr.label(default = "//tools/build/dist:package_files"),
    },
    toolchains = use_cpp_toolchain(),
)
