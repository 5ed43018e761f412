#!/usr/bin/env bash
# Times Tandem and its peers on the same cores. Takes the arguments of compare.py; try --help.
here="$(dirname "$0")"
exec "$here/with_peers.sh" "$here/compare.py" "$@"
