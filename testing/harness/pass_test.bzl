"""A test that runs a model with passes off and on, as `tandem check` does."""

def _quote(argument):
    return "'" + argument.replace("'", "'\\''") + "'"

def _pass_test(ctx):
    targets = ctx.attr.data + ctx.attr.plugins
    arguments = [ctx.expand_location(argument, targets) for argument in ctx.attr.arguments]
    arguments += ["--plugin=" + plugin.short_path for plugin in ctx.files.plugins]
    command = " ".join([_quote(part) for part in [ctx.executable._tandem.short_path, "check"] + arguments])
    script = ctx.actions.declare_file(ctx.label.name + ".sh")

    # Under `bazel run` too, paths are to mean the runfiles.
    ctx.actions.write(script, '#!/bin/sh\nunset BUILD_WORKING_DIRECTORY\nexec %s "$@"\n' % command, is_executable = True)
    runfiles = ctx.runfiles(ctx.files.data + ctx.files.plugins).merge_all([
        target[DefaultInfo].default_runfiles
        for target in targets + ctx.attr.standard_plugins + [ctx.attr._tandem]
    ])
    return [DefaultInfo(executable = script, runfiles = runfiles)]

_check_test = rule(
    implementation = _pass_test,
    test = True,
    attrs = {
        "arguments": attr.string_list(),
        "data": attr.label_list(allow_files = True),
        "plugins": attr.label_list(allow_files = [".so"]),
        "standard_plugins": attr.label_list(),
        "_tandem": attr.label(default = "//tools/cli:tandem_without_plugins", executable = True, cfg = "target"),
    },
)

def tandem_pass_test(
        name,
        model,
        passes,
        base_passes = [],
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
        standard_plugins = [Label("//:plugins")],
        size = "small",
        **kwargs):
    """Passes if the verdict is `expect`. docs/command-line.md describes the arguments that are flags.

    Args:
      name: the target.
      model: a zoo model with its options, or the label of a .tdm or .tdmb file.
      passes: the passes under test, as "NAME" or "NAME:key=value,...".
      base_passes: passes that run on both sides.
      plugins: tandem_plugin targets to load.
      mesh: such as "dp=2,tp=2".
      ranks: short for a mesh of "dp=N".
      device: "cpu" by default.
      gpus: such as "0,1".
      steps: 3 by default.
      seed: a positive SEED in the environment beats it.
      rtol: as a string or a number.
      atol: as a string or a number.
      equal_nan: whether NaN equals NaN.
      expect: "same", "different", "failed" or "untested".
      args: more flags. $(rootpath LABEL) is expanded.
      data: files that `args` or the model's options name.
      standard_plugins: those that load unasked. Naming fewer makes the test rerun less often.
      size: Bazel's test size.
      **kwargs: common attributes of tests.
    """
    if model.endswith((".tdm", ".tdmb")) and "{rank}" not in model:
        data = data + ([] if model in data else [model])
        model = "$(rootpath %s)" % model
    flags = {
        "atol": atol,
        "device": device,
        "expect": expect,
        "gpus": gpus,
        "mesh": mesh,
        "ranks": ranks,
        "rtol": rtol,
        "steps": steps,
        "target-seed": seed,
    }
    _check_test(
        name = name,
        arguments = [model] +
                    ["--%s=%s" % (flag, value) for flag, value in flags.items() if value != None] +
                    ["--pass=" + spec for spec in passes] +
                    ["--base-pass=" + spec for spec in base_passes] +
                    (["--equal-nan"] if equal_nan else []) +
                    args,
        data = data,
        plugins = plugins,
        standard_plugins = standard_plugins,
        size = size,
        **kwargs
    )
