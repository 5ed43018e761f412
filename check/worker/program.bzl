"""Lets the checker find its worker program in the runfiles, as the core finds its plugins."""

def _findable_program(ctx):
    program = ctx.executable.program
    note = ctx.actions.declare_file(program.basename + ".program")
    ctx.actions.write(note, "%s/%s" % (ctx.workspace_name, program.short_path))
    runfiles = ctx.runfiles([program], root_symlinks = {"tandem_plugins/" + note.basename: note})
    return [DefaultInfo(runfiles = runfiles.merge(ctx.attr.program[DefaultInfo].default_runfiles))]

findable_program = rule(
    implementation = _findable_program,
    attrs = {"program": attr.label(executable = True, cfg = "target")},
)
