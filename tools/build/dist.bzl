"""Packs the command line, the core, the plugins and the SDK into a relocatable archive."""

load(":cuda.bzl", "is_nvidia_library")

def _libraries(target):
    files = target[DefaultInfo].default_runfiles.files.to_list()
    return [file for file in files if file.short_path.startswith("_solib") and not is_nvidia_library(file)]

def _dist(ctx):
    places = {"bin/tandem": ctx.executable.binary}
    for target in [ctx.attr.binary] + ctx.attr.plugins:
        places.update({"lib/" + file.basename: file for file in _libraries(target)})

    # A plugin's note in the runfiles lies in the subfolder that the plugin belongs in.
    notes = [link.path for target in ctx.attr.plugins for link in target[DefaultInfo].default_runfiles.root_symlinks.to_list()]
    within = {note.split("/")[-1][:-len("path")] + "so": note.split("/")[1:-1] for note in notes}
    for file in ctx.files.plugins:
        places["/".join(["lib/tandem/plugins"] + within.get(file.basename, []) + [file.basename])] = file
    for header in ctx.attr.sdk[CcInfo].compilation_context.headers.to_list():
        if header.is_source:
            places["include/" + ("/" + header.path).rpartition("/include/")[2]] = header

    manifest = ctx.actions.declare_file(ctx.label.name + ".manifest")
    ctx.actions.write(manifest, "".join(["%s %s\n" % (place, file.path) for place, file in places.items()]))
    ctx.actions.run_shell(
        arguments = [manifest.path, ctx.outputs.out.path],
        command = """
            set -euo pipefail
            staging="$(mktemp -d)"
            trap 'rm -rf "$staging"' EXIT
            while read -r place file; do
              [[ "$place" == include/* ]] && mode=644 || mode=755
              install -D -m "$mode" "$file" "$staging/tandem/$place"
            done <"$1"
            tar -C "$staging" --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -c tandem | gzip -1 -n >"$2"
        """,
        inputs = places.values() + [manifest],
        mnemonic = "TandemDist",
        outputs = [ctx.outputs.out],
        use_default_shell_env = True,
    )

tandem_dist = rule(
    implementation = _dist,
    attrs = {
        "binary": attr.label(executable = True, cfg = "target"),
        "out": attr.output(),
        "plugins": attr.label_list(),
        "sdk": attr.label(providers = [CcInfo]),
    },
)
