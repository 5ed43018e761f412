workspace(name = "tandem")

load("//third_party:stubs.bzl", "stub_unused_rule_sets")

stub_unused_rule_sets()

load("//third_party:dependencies.bzl", "tandem_dependencies")

tandem_dependencies()
