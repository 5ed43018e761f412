"""The package of one standard pass."""

load("//tools/build:cc.bzl", "runfiles_group", "tandem_cc_test")
load("//tools/build:plugin.bzl", "tandem_plugin")

# The `test_data` for a small training step that is differentiated and partitioned.
TRAINING_PLUGINS = [
    "//distributed/communication:plugins",
    "//distributed/communicators/shm:plugins",
    "//distributed/implementations:plugins",
    "//distributed/partitioner:plugins",
    "//ops/creation:plugins",
    "//ops/elementwise:plugins",
    "//ops/reduce:plugins",
    "//ops/shape:plugins",
    "//plugins/passes/differentiate:plugins",
]

def standard_pass(name, srcs = None, deps = [], test_deps = [], test_data = []):
    """Builds NAME.cc as the public group `plugins`, and NAME_test.cc as its test.

    Args:
      name: the pass.
      srcs: its sources; NAME.cc by default.
      deps: its libraries, apart from the core's SDK and the rewriter.
      test_deps: the test's libraries, apart from //testing/support:ir_test.
      test_data: the plugins that the test needs, apart from the pass and what it takes to run a program on the CPU.
    """
    tandem_plugin(
        name = name,
        srcs = srcs,
        # A pass spends its time in the core, so more optimisation would only slow the build.
        copts = ["-O1"],
        deps = deps + ["//core/rewrite:sdk"],
    )
    runfiles_group(name = "plugins", srcs = [name], visibility = ["//visibility:public"])
    tandem_cc_test(
        name = name + "_test",
        data = [":plugins", "//plugins/devices/cpu:plugins", "//plugins/passes/decompose:plugins"] + test_data,
        deps = ["//testing/support:ir_test"] + test_deps,
    )
