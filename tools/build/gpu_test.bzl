"""Runs a test on this machine's GPUs, or on the fake ones."""

CUDA_PLUGINS = Label("//:cuda_plugins")

def shell_quote(argument):
    return "'" + argument.replace("'", "'\\''") + "'"

def _command(ctx):
    words = [ctx.executable.test.short_path] + ctx.attr.arguments
    files = []
    if ctx.attr.processes > 1:
        words = [ctx.file._on_processes.short_path, str(ctx.attr.processes)] + words
        files.append(ctx.file._on_processes)
    words = ["env"] + ["%s=%s" % setting for setting in ctx.attr.environment.items()] + words
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    ctx.actions.write(script, '#!/bin/sh\nexec %s "$@"\n' % " ".join([shell_quote(word) for word in words]), is_executable = True)
    targets = [ctx.attr.test] + ctx.attr.plugins
    runfiles = ctx.runfiles(files + [script]).merge_all([target[DefaultInfo].default_runfiles for target in targets])
    return [DefaultInfo(files = depset([script]), runfiles = runfiles)]

# Apart from its test, so that the bundle can be built where the test is skipped.
_command_rule = rule(
    implementation = _command,
    attrs = {
        "arguments": attr.string_list(),
        "environment": attr.string_dict(),
        "plugins": attr.label_list(),
        "processes": attr.int(),
        "test": attr.label(executable = True, cfg = "target"),
        "_on_processes": attr.label(default = ":on_processes.sh", allow_single_file = True),
    },
)

def _run_command(ctx):
    lines = ["#!/bin/sh"]
    for inventory in ctx.files.inventory:
        lines.append("grep . %s || { echo 'This test needs a GPU, and nvidia-smi lists none.'; exit 1; }" % inventory.short_path)
    lines.append('exec %s "$@"\n' % ctx.file.command.short_path)
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    ctx.actions.write(script, "\n".join(lines), is_executable = True)
    runfiles = ctx.runfiles(ctx.files.inventory).merge(ctx.attr.command[DefaultInfo].default_runfiles)
    return [DefaultInfo(executable = script, runfiles = runfiles)]

_command_test = rule(
    implementation = _run_command,
    test = True,
    attrs = {
        "command": attr.label(allow_single_file = True),
        "inventory": attr.label(allow_single_file = True),
    },
)

def cuda_command(name, test, args = [], env = {}, processes = 1, plugins = CUDA_PLUGINS):
    """A script that runs `test` on the device "cuda". tandem_gpu_test describes the arguments."""
    _command_rule(
        name = name,
        test = test,
        arguments = args,
        environment = {"TANDEM_TEST_DEVICE": "cuda", "TANDEM_TEST_TRANSPORTS": "nccl:cuda"} | env,
        plugins = [plugins],
        processes = processes,
        tags = ["manual"],
        testonly = True,
        visibility = [Label("//:__pkg__")],
    )

def gpu_command_test(name, command, size = "medium", tags = [], **kwargs):
    """Runs a script that needs a GPU. It is skipped without --config=gpu, and fails where there is none.

    It runs alone, and its cached result is tied to the GPUs' models, their number and the driver.
    """
    _command_test(
        name = name,
        command = command,
        inventory = Label("//third_party/cuda:inventory"),
        size = size,
        tags = tags + ["exclusive", "gpu"],
        **kwargs
    )

def tandem_gpu_test(name, test, args = [], env = {}, processes = 1, **kwargs):
    """A gpu_command_test that runs another test with the CUDA plugins and TANDEM_TEST_DEVICE=cuda.

    Args:
      name: the target. //:gpu_bundle lists it as NAME.command.
      test: a test or binary.
      args: its arguments.
      env: more environment variables.
      processes: how many copies to run side by side, for the communicator suite.
      **kwargs: common attributes of tests.
    """
    cuda_command(name + ".command", test, args, env, processes)
    gpu_command_test(name, name + ".command", **kwargs)

def fake_gpu_host_test(name, test, args = [], env = {}, processes = 1, size = "medium", **kwargs):
    """As tandem_gpu_test, but on //testing/fake_gpu, which needs only --config=cuda."""
    cuda_command(name + ".command", test, args, env, processes, Label("//testing/fake_gpu:plugins"))
    _command_test(name = name, command = name + ".command", size = size, **kwargs)
