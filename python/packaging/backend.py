"""The build backend (PEP 517) through which pip installs a checkout or a git URL. It has Bazel build //:wheel."""

import shutil
import subprocess
import tempfile
from pathlib import Path


class UnsupportedOperation(Exception):
    """What PEP 517 has a backend raise if it makes no source distribution."""


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    raise UnsupportedOperation("Tandem has no source distribution; build a wheel, or install from its git URL")


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None) -> str:
    # pip deletes its clone of a git URL. With these flags, no server and no output tree outlive that.
    with tempfile.TemporaryDirectory(prefix="tandem-wheel-") as work:
        bazel = ["tools/bazel", "--batch", f"--output_base={work}/output"]
        subprocess.run([*bazel, "build", f"--symlink_prefix={work}/", "//:wheel"], check=True)
        (wheel,) = Path(work, "bin", "wheel").glob("*.whl")
        shutil.copyfile(wheel, Path(wheel_directory, wheel.name))
    return wheel.name
