"""Runs a conformance suite on a plugin's device or communicator. docs/writing-a-device.md shows both in use."""

load("//tools/build:gpu_test.bzl", "shell_quote")

def _suite(ctx):
    settings = ["%s=%s" % setting for setting in ctx.attr.env.items()]
    command = " ".join([shell_quote(word) for word in ["env"] + settings + [ctx.executable.suite.short_path]])
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    ctx.actions.write(script, '#!/bin/sh\nexec %s "$@"\n' % command, is_executable = True)
    runfiles = ctx.runfiles(ctx.files.data).merge_all([
        target[DefaultInfo].default_runfiles
        for target in [ctx.attr.suite] + ctx.attr.data
    ])
    return [DefaultInfo(executable = script, runfiles = runfiles)]

_suite_test = rule(
    implementation = _suite,
    test = True,
    attrs = {
        "data": attr.label_list(allow_files = True),
        "env": attr.string_dict(),
        "suite": attr.label(executable = True, cfg = "target"),
    },
)

def tandem_device_test(name, device, plugins, data = [], env = {}, size = "small", **kwargs):
    """Passes if a device keeps the promises of TdmDevice.

    Args:
      name: the target.
      device: the name under which the device is registered.
      plugins: the tandem_plugin targets that provide it.
      data: files that the plugins need.
      env: environment variables.
      size: Bazel's test size.
      **kwargs: common attributes of tests. `args` takes GoogleTest's flags.
    """
    _suite_test(
        name = name,
        suite = Label("//testing/conformance/devices:device_test"),
        data = plugins + data,
        env = env | {"TANDEM_TEST_DEVICE": device},
        size = size,
        **kwargs
    )

def tandem_communicator_test(
        name,
        communicator,
        plugins,
        devices = ["cpu", "sim"],
        diagnoses_faults = False,
        data = [],
        env = {},
        size = "medium",
        **kwargs):
    """Passes if every communication op gives the right results on a communicator. The ranks are threads.

    Args:
      name: the target.
      communicator: the name under which the communicator is registered.
      plugins: the tandem_plugin targets that provide it, and any device other than cpu and sim, with its kernels.
      devices: the devices that the ranks run on, one after another.
      diagnoses_faults: whether it must also report ranks that disagree, stall or leave, in the words of shm.
      data: files that the plugins need.
      env: environment variables.
      size: Bazel's test size.
      **kwargs: common attributes of tests. `args` takes GoogleTest's flags.
    """
    settings = {"TANDEM_TEST_TRANSPORTS": ",".join([communicator + ":" + device for device in devices])}
    if not diagnoses_faults:
        settings["TANDEM_TEST_SKIP_FAULTS"] = "1"
    _suite_test(
        name = name,
        suite = Label("//testing/conformance/communicators:communicator_test"),
        data = plugins + data,
        env = env | settings,
        size = size,
        **kwargs
    )
