"""Compiler flags for vector loops."""

# Lets GCC mix independent chains of operations before it allocates registers. See MapLongChains.
INTERLEAVE = ["-fschedule-insns", "-fsched-pressure"]
