#!/usr/bin/env bash
# Usage: on_processes.sh COUNT COMMAND...
# Runs copies of a test of the communicator suite side by side, each as one rank, as mpirun would. Fails if any does.
set -euo pipefail
count="$1"
shift
# Several copies cannot write one report.
unset XML_OUTPUT_FILE TEST_PREMATURE_EXIT_FILE
children=()
for ((rank = 0; rank < count; ++rank)); do
  GTEST_BRIEF=$((rank > 0)) OMPI_COMM_WORLD_RANK=$rank OMPI_COMM_WORLD_SIZE=$count PMIX_NAMESPACE=$$ "$@" &
  children+=($!)
done
status=0
for child in "${children[@]}"; do wait "$child" || status=1; done
exit $status
