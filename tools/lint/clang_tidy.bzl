"""An aspect that runs clang-tidy on each C and C++ source of a target, as cacheable actions."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")

_PREFIX = Label("@tandem_cc//:all_files").workspace_root + "/prefix"

def _clang_tidy(target, ctx):
    if CcInfo not in target and ctx.rule.kind not in ["cc_binary", "cc_test"]:
        return []
    files = getattr(ctx.rule.files, "srcs", [])
    sources = [file for file in files if file.is_source and file.extension in ["c", "cc"] or file.path.endswith(".unity.cc")]
    context = cc_common.merge_compilation_contexts(compilation_contexts = [
        each[CcInfo].compilation_context
        for each in [target] + getattr(ctx.rule.attr, "implementation_deps", [])
    ])
    reports = []
    for source in sources:
        report = ctx.actions.declare_file("%s.tidy/%s.txt" % (ctx.label.name, source.path))
        args = ctx.actions.args()
        args.add_all([report, ctx.file._binary, "--quiet", source, "--"])
        args.add("-std=c11" if source.extension == "c" else "-std=c++20")
        args.add("--target=x86_64-conda-linux-gnu")
        args.add("--sysroot=%s/x86_64-conda-linux-gnu/sysroot" % _PREFIX)
        args.add("--gcc-toolchain=" + _PREFIX)
        args.add("-resource-dir=%s/prefix/lib/clang/22" % ctx.file._binary.owner.workspace_root)
        args.add_all(["-w", "-DNDEBUG"])
        args.add_all(context.defines, format_each = "-D%s")
        args.add_all(target[CcInfo].compilation_context.local_defines, format_each = "-D%s")
        args.add_all(context.includes, format_each = "-I%s")
        args.add_all(context.quote_includes, before_each = "-iquote")
        args.add_all(context.system_includes, before_each = "-isystem")
        ctx.actions.run_shell(
            arguments = [args],
            command = 'report="$1"; shift; "$@" >"$report" 2>&1 || { cat "$report"; exit 1; }',
            inputs = depset(files + ctx.files._config + ctx.files._support, transitive = [context.headers]),
            mnemonic = "ClangTidy",
            outputs = [report],
            progress_message = "Linting %s" % source.short_path,
            tools = [ctx.file._binary],
        )
        reports.append(report)
    return [OutputGroupInfo(clang_tidy = depset(reports))]

clang_tidy = aspect(
    implementation = _clang_tidy,
    attrs = {
        "_binary": attr.label(default = "@tandem_lint//:prefix/bin/clang-tidy", allow_single_file = True),
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
        "_support": attr.label_list(default = ["@tandem_lint//:clang_tidy_files", "@tandem_cc//:all_files"]),
    },
)
