# shellcheck shell=bash
# Sourced by the tests that take Tandem from a git URL.

# Usage: snapshot_repository CHECKOUT REPOSITORY
# Makes a bare repository of the checkout as it is now, committed or not.
snapshot_repository() {
  local git=(git -C "$1" --git-dir="$2" --work-tree=. -c user.name=test -c user.email=test)
  git init --quiet --bare --initial-branch=main "$2"
  git -C "$1" ls-files -z --cached --others --exclude-standard | "${git[@]}" update-index --add --remove -z --stdin
  "${git[@]}" commit --quiet --message=Snapshot
}
