"""Tests of passes, as `tandem check` and `tandem opt --expect` carry them out."""

load("//plugins/passes:names.bzl", "RECOMMENDED_PASSES", "STANDARD_PASSES", "pass_plugins")
load("//tools/build:cc.bzl", "is_in_tandem")
load("//tools/build:cuda.bzl", "if_cuda")
load("//tools/build:gpu_test.bzl", "CUDA_PLUGINS", "gpu_command_test", "shell_quote")

def _pass_test(ctx):
    if ctx.attr.missing_passes:
        fail("no standard pass is called '%s'. If it is yours, put its tandem_plugin in `plugins`. The standard passes are %s." %
             (ctx.attr.missing_passes[0], ", ".join(STANDARD_PASSES)))
    targets = ctx.attr.data + ctx.attr.plugins
    arguments = [ctx.expand_location(argument, targets) for argument in ctx.attr.arguments]
    arguments += ["--plugin=" + plugin.short_path for plugin in ctx.files.plugins]
    settings = ["%s=%s" % (name, ctx.expand_location(value, targets)) for name, value in ctx.attr.env.items()]
    words = ["env"] + settings + [ctx.executable._tandem.short_path, ctx.attr.command] + arguments
    command = " ".join([shell_quote(word) for word in words])
    script = ctx.actions.declare_file(ctx.label.name + ".sh")

    # Under `bazel run` too, paths are to mean the runfiles.
    ctx.actions.write(script, '#!/bin/sh\nunset BUILD_WORKING_DIRECTORY\nexec %s "$@"\n' % command, is_executable = True)
    runfiles = ctx.runfiles(ctx.files.data + ctx.files.plugins + [script]).merge_all([
        target[DefaultInfo].default_runfiles
        for target in targets + ctx.attr.standard_plugins + [ctx.attr._tandem]
    ])
    return [DefaultInfo(executable = script, files = depset([script]), runfiles = runfiles)]

_CHECK_ATTRIBUTES = {
    "arguments": attr.string_list(),
    "command": attr.string(default = "check"),
    "data": attr.label_list(allow_files = True),
    "env": attr.string_dict(),
    "missing_passes": attr.string_list(),
    "plugins": attr.label_list(allow_files = [".so"]),
    "standard_plugins": attr.label_list(),
    "_tandem": attr.label(default = "//tools/cli:tandem_without_plugins", executable = True, cfg = "target"),
}

_check_test = rule(
    implementation = _pass_test,
    test = True,
    attrs = _CHECK_ATTRIBUTES | {"gpu_command": attr.label_list(doc = "Where //:gpu_bundle finds the GPU variant.")},
)

_check_command = rule(implementation = _pass_test, executable = True, attrs = _CHECK_ATTRIBUTES)

def _flags(values):
    return ["--%s=%s" % (flag, value) for flag, value in values.items() if value != None]

def _is_file(model):
    return model != None and model.endswith((".tdm", ".tdmb", ".onnx")) and "{rank}" not in model

def _as_argument(model):
    return "$(rootpath %s)" % model if _is_file(model) else model

def _named_passes(words):
    flags = ("--pass", "--base-pass")
    specs = [word.partition("=")[2] for word in words if word.partition("=")[0] in flags]
    specs += [word for before, word in zip(words, words[1:]) if before in flags]
    return [spec.partition(":")[0] for spec in specs]

def _standard_plugins(words):
    """Those that a command line uses. With any more, the test would rerun for changes that cannot affect it."""
    names = _named_passes(words) + (RECOMMENDED_PASSES if "-O" in words else [])
    plugins = [Label("//:base_plugins")] + pass_plugins([name for name in STANDARD_PASSES if name in names])
    if any([".onnx" in word for word in words]):
        plugins.append(Label("//plugins/importers/onnx:plugins"))
    if "mpi" in words or "--communicator=mpi" in words:
        plugins.append(Label("//distributed/communicators/mpi:plugins"))
    return plugins

def _missing_passes(words, possible_plugins):
    # What other plugins register is known only once they load, and then the command reports a wrong name.
    if possible_plugins or any([word.startswith("--plugin") for word in words]):
        return []
    return [name for name in _named_passes(words) if name not in STANDARD_PASSES]

def tandem_pass_test(
        name,
        model,
        passes = [],
        base_passes = [],
        optimize = False,
        auto_solve_conflict = False,
        against = None,
        asserts = [],
        plugins = [],
        mesh = None,
        ranks = None,
        device = None,
        gpus = None,
        steps = None,
        seed = 1,
        rtol = None,
        atol = None,
        equal_nan = False,
        expect = "same",
        args = [],
        data = [],
        env = {},
        on_gpus = True,
        size = "small",
        tags = [],
        numerics = None,
        situations = [],
        **kwargs):
    """Passes if the verdict is `expect`. docs/command-line.md describes the arguments that are flags.

    Of the standard passes, the test depends only on those that it names, and with -O on the recommended ones.

    Args:
      name: the target.
      model: a zoo model with its options, or the label of a .tdm, .tdmb or .onnx file.
      passes: the passes under test, as "NAME" or "NAME:key=value,...".
      base_passes: passes that run on both sides.
      optimize: whether to apply -O: as what is tested or, beside `passes`, on both sides.
      auto_solve_conflict: whether passes that conflict are moved or dropped.
      against: another model, as `model`, to compare with it.
      asserts: limits on the cost with the passes, such as "all_reduce<=4" and "peak_bytes<=0.5*off".
      plugins: tandem_plugin targets to load.
      mesh: such as "dp=2,tp=2".
      ranks: short for a mesh of "dp=N".
      device: "cpu" by default. A test on "cuda" is skipped without --config=gpu.
      gpus: such as "0,1".
      steps: 3 by default.
      seed: a positive SEED in the environment beats it.
      rtol: as a string or a number. It selects the fixed rule, in place of the measured one.
      atol: likewise.
      equal_nan: whether NaN equals NaN.
      expect: "same", "different", "failed" or "untested".
      args: more flags. $(rootpath LABEL) is expanded.
      data: files that `args` or the model's options name, and plugins to load unasked.
      env: environment variables. $(rootpath LABEL) is expanded.
      on_gpus: whether a test that names no device gets a twin, NAME_gpu, which --config=gpu runs.
      size: Bazel's test size.
      tags: Bazel's tags.
      numerics: the tested side's claim, such as "lowers-precision" or "approximates=0.02".
      situations: such as ["aged", "edges"], or ["given"] for no others. By default it is all of them.
      **kwargs: common attributes of tests.
    """
    for each in [model, against]:
        if _is_file(each) and each not in data:
            data = data + [each]
    flags = {
        "against": _as_argument(against),
        "atol": atol,
        "device": device,
        "expect": expect,
        "gpus": gpus,
        "mesh": mesh,
        "numerics": numerics,
        "ranks": ranks,
        "situations": ",".join(situations) or None,
        "rtol": rtol,
        "steps": steps,
        "target-seed": seed,
    }
    arguments = (
        [_as_argument(model)] +
        ["--pass=" + spec for spec in passes] +
        ["--base-pass=" + spec for spec in base_passes] +
        ["--assert=" + limit for limit in asserts] +
        (["-O"] if optimize else []) +
        (["--auto-solve-conflict"] if auto_solve_conflict else []) +
        (["--equal-nan"] if equal_nan else [])
    )
    words = arguments + _flags(flags) + args
    standard_plugins = _standard_plugins(words)
    missing_passes = _missing_passes(words, plugins + [each for each in data if each not in [model, against]])
    needs_gpu = device == "cuda"
    names_a_device = device != None or any([word.startswith(("--device", "--communicator")) for word in args])
    has_variant = on_gpus and not names_a_device
    gpu_test = name if needs_gpu else name + "_gpu"
    if needs_gpu or has_variant:
        gpu_flags = dict(flags, device = "cuda")

        # NCCL and cuBLAS keep no order of sums, so there a pass's own claim says whether it is exact.
        if has_variant and atol == 0 and rtol == 0:
            gpu_flags.update(atol = None, rtol = None)
        _check_command(
            name = gpu_test + ".command",
            arguments = arguments + _flags(gpu_flags) + (["--share-gpus"] if has_variant else []) + args,
            data = data,
            env = env,
            missing_passes = missing_passes,
            plugins = plugins,
            standard_plugins = standard_plugins + [CUDA_PLUGINS],
            tags = ["manual"],
            testonly = True,
        )
        gpu_command_test(gpu_test, gpu_test + ".command", size = size, tags = tags, **kwargs)
    if needs_gpu:
        return
    _check_test(
        name = name,
        arguments = words,
        data = data,
        env = env,
        gpu_command = if_cuda([gpu_test + ".command"] if has_variant else []),
        missing_passes = missing_passes,
        plugins = plugins,
        standard_plugins = standard_plugins,
        size = size,
        tags = tags + ["pass_test"],
        **kwargs
    )
    if is_in_tandem() and not native.existing_rule("pass_tests"):
        native.test_suite(name = "pass_tests", tags = ["pass_test"], visibility = [Label("//:__pkg__")])

def tandem_ir_test(name, model, passes, expect, plugins = [], args = [], data = [], size = "small", **kwargs):
    """Passes if `passes` turn one program into another. Nothing is run.

    Args:
      name: the target.
      model: the label of a .tdm file.
      passes: as for tandem_pass_test.
      expect: the label of the .tdm file that is to come of it. Names of values do not count.
      plugins: tandem_plugin targets to load.
      args: more flags for `tandem opt`. $(rootpath LABEL) is expanded.
      data: files that `args` names.
      size: Bazel's test size.
      **kwargs: common attributes of tests.
    """
    words = [_as_argument(model), "--expect=" + _as_argument(expect)] + ["--pass=" + spec for spec in passes] + args
    _check_test(
        name = name,
        command = "opt",
        arguments = words,
        data = {each: None for each in [model, expect] + data}.keys(),
        missing_passes = _missing_passes(words, plugins + data),
        plugins = plugins,
        standard_plugins = _standard_plugins(words),
        size = size,
        **kwargs
    )
