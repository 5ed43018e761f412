"""Builds CUDA kernels for the GPU, and for the host's simulator."""

load("//tools/build:cc.bzl", "tandem_cc_library")
load("//tools/build:cuda.bzl", "tandem_cuda_library")

def tandem_cuda_kernels(
        name = "kernels",
        srcs = ["kernels.cc"],
        hdrs = [],
        deps = [],
        device_srcs = [],
        device_hdrs = [],
        device_deps = [],
        gpu_deps = []):
    """Makes NAME, which prepares kernels, and NAME_gpu and NAME_host, one of which must be linked to run them.

    Args:
      name: the target.
      srcs: the C++ sources, which read ops. They need no CUDA header, and serve both builds.
      hdrs: their headers.
      deps: their libraries.
      device_srcs: the .cu files, and the headers that only they include.
      device_hdrs: the kernels' arguments, which both sides include. They are also the library NAME_arguments.
      device_deps: what those need. The SDK's larger headers are kept from nvcc, which is slow to read them.
      gpu_deps: NVIDIA's libraries.
    """
    visibility = ["//ops:__subpackages__"]
    arguments = [name + "_arguments"]
    tandem_cc_library(
        name = arguments[0],
        hdrs = device_hdrs,
        visibility = visibility,
        deps = device_deps + [Label(":arguments")],
    )
    tandem_cc_library(
        name = name,
        srcs = srcs,
        hdrs = hdrs,
        copts = ["-O1"],
        visibility = visibility,
        deps = deps + arguments + [Label(":prepare")],
    )
    if not device_srcs:
        return
    tandem_cuda_library(
        name = name + "_gpu",
        srcs = device_srcs,
        visibility = visibility,
        deps = arguments + gpu_deps + [Label(":gpu_platform")],
        alwayslink = True,
    )
    tandem_cc_library(
        name = name + "_host",
        testonly = True,
        srcs = device_srcs,
        copts = ["-xc++", "-Og"],
        visibility = visibility,
        deps = arguments + [Label("//ops/cuda/host:platform")],
        alwayslink = True,
    )
