"""Packs the GPU tests and benchmarks, with all that they need but NVIDIA's libraries, into a relocatable archive."""

load("//tools/build:cuda.bzl", "is_nvidia_library")

_CommandsInfo = provider("The GPU variants of the tandem_pass_test targets under a test suite.", fields = ["commands"])

def _pass_tests(_, ctx):
    commands = list(getattr(ctx.rule.attr, "gpu_command", []))
    for test in getattr(ctx.rule.attr, "_implicit_tests", []):
        commands += test[_CommandsInfo].commands
    return [_CommandsInfo(commands = commands)]

_pass_tests_aspect = aspect(implementation = _pass_tests, attr_aspects = ["_implicit_tests"])

def _name(target):
    return "%s.%s" % (target.label.package.split("/")[-1], target.label.name.removesuffix(".command"))

def _is_packed(file):
    # No GPU test loads the MPI plugin, whose libraries would be a quarter of the archive.
    return not (is_nvidia_library(file) or file.short_path.startswith("../") or "tandem_Umpi" in file.short_path)

def _bundle(ctx):
    programs = [("suites", _name(command), command) for command in ctx.attr.suites]
    for suite in ctx.attr.pass_tests:
        programs += [("passes", _name(command), command) for command in suite[_CommandsInfo].commands]
    programs += [("tools", name, target) for target, name in ctx.attr.tools.items()]

    # Programs share one tree of files, laid out as Bazel's runfiles are. Each has its own list of plugins.
    places = {"files/" + file.short_path: file for file in ctx.files.data}
    places["run"] = ctx.file.run
    index = []
    for part, name, target in programs:
        info = target[DefaultInfo]
        index.append("%s %s %s\n" % (part, name, (info.files_to_run.executable or info.files.to_list()[0]).short_path))
        for file in info.default_runfiles.files.to_list():
            if _is_packed(file):
                places["files/" + file.short_path] = file
        for link in info.default_runfiles.root_symlinks.to_list():
            places["programs/%s/%s" % (name, link.path)] = link.target_file
    places["index"] = ctx.actions.declare_file(ctx.label.name + ".index")
    ctx.actions.write(places["index"], "".join(index))

    manifest = ctx.actions.declare_file(ctx.label.name + ".manifest")
    ctx.actions.write(manifest, "".join(["%s %s\n" % (place, file.path) for place, file in places.items()]))
    ctx.actions.run(
        arguments = [manifest.path, ctx.outputs.out.path, str(ctx.attr.max_mebibytes)],
        executable = ctx.file._pack,
        inputs = depset(places.values() + [manifest]),
        mnemonic = "TandemGpuBundle",
        outputs = [ctx.outputs.out],
        use_default_shell_env = True,
    )

tandem_gpu_bundle = rule(
    implementation = _bundle,
    attrs = {
        "data": attr.label_list(allow_files = True),
        "max_mebibytes": attr.int(doc = "The build fails unless the archive is smaller."),
        "out": attr.output(),
        "pass_tests": attr.label_list(aspects = [_pass_tests_aspect], doc = "The `pass_tests` of packages."),
        "run": attr.label(allow_single_file = True),
        "suites": attr.label_list(doc = "The NAME.command of tandem_gpu_test targets."),
        "tools": attr.label_keyed_string_dict(doc = "Binaries, with the names by which `run` knows them."),
        "_pack": attr.label(default = ":pack.sh", allow_single_file = True),
    },
)
