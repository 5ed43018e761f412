"""Runs a fusion pass off and on, on the zoo's models."""

load("//testing/harness:pass_test.bzl", "tandem_pass_test")

_MESHES = {
    "2_ranks": "dp=2",
    "3_ranks": "dp=3",
    "dp_tp": "dp=2,tp=2",
}

def fusion_comparisons(name, fusion, models):
    """For each model and mesh, a test that the pass keeps the results, as closely as it declares, with fewer ops.

    Args:
      name: ends the names of the tests.
      fusion: the pass.
      models: zoo models, with any options.
    """
    for model in models:
        for label, mesh in _MESHES.items():
            tandem_pass_test(
                name = "%s_%s_%s" % (model.split(":")[0], label, name),
                # The partitioner has tests of its own.
                args = ["--no-unsharded"],
                asserts = ["ops<off"],
                mesh = mesh,
                model = model,
                passes = [fusion],
            )
