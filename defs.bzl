"""The macros for workspaces that depend on Tandem. docs/writing-a-pass.md shows them in use."""

load("//testing/conformance:suites.bzl", _tandem_communicator_test = "tandem_communicator_test", _tandem_device_test = "tandem_device_test")
load("//testing/harness:pass_test.bzl", _tandem_ir_test = "tandem_ir_test", _tandem_pass_test = "tandem_pass_test")
load("//tools/build:cc.bzl", _tandem_cc_binary = "tandem_cc_binary", _tandem_cc_test = "tandem_cc_test")
load("//tools/build:plugin.bzl", _tandem_plugin = "tandem_plugin")

tandem_cc_binary = _tandem_cc_binary
tandem_cc_test = _tandem_cc_test
tandem_communicator_test = _tandem_communicator_test
tandem_device_test = _tandem_device_test
tandem_ir_test = _tandem_ir_test
tandem_pass_test = _tandem_pass_test
tandem_plugin = _tandem_plugin
