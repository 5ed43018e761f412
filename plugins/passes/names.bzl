"""The standard passes that run only when asked for. Each is the group `plugins` of the package with its name."""

# Those that -O may apply, on any device. //testing/passes:conflicts_test holds the list to what the passes declare.
RECOMMENDED_PASSES = [
    "cse",
    "fold_constants",
    "fuse_all_reduce",
    "fuse_around_layers",
    "fuse_attention",
    "fuse_elementwise",
    "fuse_gelu",
    "fuse_matmul_epilogue",
    "fuse_norm",
    "fuse_optimizer",
    "overlap_communication",
    "pad_matmul",
    "simplify",
]

STANDARD_PASSES = sorted(RECOMMENDED_PASSES + [
    "amp",
    "compress_gradients",
    "dce",
    "fuse_all_gather",
    "fuse_reduce_scatter",
    "gradient_merge",
    "overlap_matmul",
    "recompute",
    "sequence_parallel",
    "shard_optimizer",
])

def pass_plugins(names):
    """The plugins of some standard passes, for the `data` of a test."""
    return [Label("//plugins/passes/%s:plugins" % name) for name in names]
