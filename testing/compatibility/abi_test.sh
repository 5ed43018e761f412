#!/usr/bin/env bash
# Usage: abi_test.sh HEADER...
# Against version 1, no public header is gone, and the C headers have only grown: at the end of an enum, or of a struct
# that starts with its size. This covers the fields that no frozen plugin touches.
set -euo pipefail
source testing/release/expect.sh
frozen=testing/compatibility/v1/include
current="${1%%/include/*}/include"

# On one line, with no comments.
code() { tr '\n' ' ' <"$1" | sed -E 's@/\*([^*]|\*+[^*/])*\*+/@@g; s/ +/ /g'; }

while read -r header; do
  [[ -e "$current/$header" ]] || fail "$header is gone"
done <"$frozen/../headers.txt"

count=0
for header in "$frozen"/tandem/c/*.h; do
  now="$(code "$current/${header#"$frozen"/}")"
  while read -r declaration; do
    case "$declaration" in
      'enum {'*) [[ "$now" == *"${declaration% \}}"[,\ ]* ]] ;;
      *'{ size_t size;'*) [[ "$now" == *"${declaration% \}}"* ]] ;;
      *) [[ "$now" == *"$declaration "* || "$now" == *"$declaration;"* ]] ;;
    esac || fail "${header##*/} no longer has, as in version 1: $declaration"
    count=$((count + 1))
  done < <(
    code "$header" | grep -oE '(struct \w+|enum) \{([^{}]|\{[^{}]*\})*\}|typedef [^{};]*\(\*\w+\)\([^;]*\)|TDM_EXPORT const [^;]*'
    grep '^#define TDM_' "$header"
  )
done
((count > 50)) || fail "only $count declarations were found"
