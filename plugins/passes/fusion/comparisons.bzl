"""Runs a fusion pass off and on, on the zoo's models."""

load("//testing/harness:pass_test.bzl", "tandem_pass_test")

_MESHES = {
    "2_ranks": "dp=2",
    "3_ranks": "dp=3",
    "dp_tp": "dp=2,tp=2",
}

def fusion_comparisons(name, models, exact):
    """A test of the pass for each model and mesh.

    Args:
      name: the pass.
      models: zoo models, with any options.
      exact: whether the results must keep their bits. If not, the tolerance is the measured one.
    """
    for model in models:
        for label, mesh in _MESHES.items():
            tandem_pass_test(
                name = "%s_%s_test" % (model.split(":")[0], label),
                atol = 0 if exact else None,
                mesh = mesh,
                model = model,
                passes = [name],
                rtol = 0 if exact else None,
            )
