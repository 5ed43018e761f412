#!/bin/sh
# Bazel insists on a program that reports each test's coverage. run.sh makes one report of all tests, far sooner.
