"""Saves what a program prints. Unlike a genrule, it uses the core and plugins that are built already."""

def _printed(ctx):
    tool = ctx.attr.tool[DefaultInfo].files_to_run
    ctx.actions.run_shell(
        arguments = [tool.executable.path, ctx.outputs.out.path],
        command = 'RUNFILES_DIR="$1.runfiles" "$1" >"$2"',
        outputs = [ctx.outputs.out],
        tools = [tool],
    )

printed = rule(
    implementation = _printed,
    attrs = {
        "out": attr.output(),
        "tool": attr.label(executable = True, cfg = "target"),
    },
)
