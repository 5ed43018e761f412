"""Puts the command line where //:tandem would be, with no plugins, so that a test can bring only those that it uses."""

def _bare_command(ctx):
    runfiles = ctx.runfiles(symlinks = {"tandem": ctx.executable._binary})
    return [DefaultInfo(runfiles = runfiles.merge(ctx.attr._binary[DefaultInfo].default_runfiles))]

bare_command = rule(
    implementation = _bare_command,
    attrs = {"_binary": attr.label(default = "//tools/cli:tandem_without_plugins", executable = True, cfg = "target")},
)
