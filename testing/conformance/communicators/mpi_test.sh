#!/usr/bin/env bash
# Runs the suite on the mpi communicator: all of it on threads of one MPI process, and then on processes over TCP.
set -euo pipefail
mpirun=testing/clusters/mpirun
suite=testing/conformance/communicators/communicator_test
# Several binaries cannot write one report.
unset XML_OUTPUT_FILE TEST_PREMATURE_EXIT_FILE
export GTEST_BRIEF=1

export TANDEM_TEST_TRANSPORTS=mpi:sim
"$mpirun" -np 1 "$suite"

# The cases that are left out coordinate their ranks through memory.
export TANDEM_TEST_TRANSPORTS=mpi:cpu
"$mpirun" -np 4 "$suite" --gtest_filter='-*FaultTest*:*NobodyPassesABarrierAlone*'
"$mpirun" -np 2 "$suite" --gtest_filter='*FaultTest*-*ATimeoutSays*:*JobsSideBySide*'
