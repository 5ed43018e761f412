"""Builds the Python package."""

def _prefix(ctx):
    folder = ctx.actions.declare_directory(ctx.attr.folder)
    ctx.actions.run_shell(
        arguments = [folder.path, ctx.file.archive.path] + [file.path for file in ctx.files.plugins],
        command = 'tar -C "$1" --strip-components=1 -xzf "$2" && install -D -t "$1/lib/tandem/python" "${@:3}"',
        inputs = [ctx.file.archive] + ctx.files.plugins,
        mnemonic = "TandemPrefix",
        outputs = [folder],
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([folder]), runfiles = ctx.runfiles([folder]))]

tandem_python_prefix = rule(
    doc = "Unpacks the archive, and adds the plugins that only the package uses.",
    implementation = _prefix,
    attrs = {
        "archive": attr.label(allow_single_file = True),
        "folder": attr.string(),
        "plugins": attr.label_list(),
    },
)

def _wheel(ctx):
    folder = ctx.actions.declare_directory(ctx.label.name)
    files = [ctx.file._script, ctx.file.pyproject, ctx.file.prefix]
    ctx.actions.run(
        arguments = ["-I"] + [file.path for file in files + [folder] + ctx.files.srcs],
        executable = ctx.file._python,
        inputs = files + ctx.files.srcs + ctx.files._environment,
        mnemonic = "TandemWheel",
        outputs = [folder],
    )
    return [DefaultInfo(files = depset([folder]), runfiles = ctx.runfiles([folder]))]

tandem_wheel = rule(
    doc = "Writes a folder with the one wheel in it. The wheel's name has the release, which only the command knows.",
    implementation = _wheel,
    attrs = {
        "prefix": attr.label(allow_single_file = True),
        "pyproject": attr.label(allow_single_file = True),
        "srcs": attr.label_list(allow_files = True),
        "_environment": attr.label(default = "@tandem_python//:environment"),
        "_python": attr.label(default = "@tandem_python//:prefix/bin/python", allow_single_file = True),
        "_script": attr.label(default = "//python/packaging:make_wheel.py", allow_single_file = True),
    },
)
