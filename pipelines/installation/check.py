"""Find out whether a Gadgetron server that was started with this environment could run our nodes."""

import os
import re
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

from pipelines.installation.home import Home
from pipelines.loader import LAUNCHER

PYTHONS = ("python", "python3")  # the server takes the first that is new enough for it
SERVER_NEEDS, WE_NEED = (3, 6), (3, 11)
PROBE = Path(__file__).with_name("probe.py")


def server_python() -> tuple[str, tuple[int, ...]] | None:
    """Its path and version."""
    for path in filter(None, map(shutil.which, PYTHONS)):
        said = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
        version = tuple(int(number) for number in re.findall(r"\d+", said)[:2])
        if version >= SERVER_NEEDS:
            return path, version
    return None


def installed_pipelines(home: Home) -> list[Path]:
    """Those that have Gadgetron start a node of ours."""
    return sorted(path for path in home.config.glob("*.xml") if LAUNCHER.encode() in path.read_bytes())


def faults(home: Home) -> list[str]:
    """What is wrong, a line each. The server's Python loads each installed pipeline, with its weights and files."""
    if not (found := server_python()):
        return ["there is no Python 3 on the PATH"]
    python, version = found
    if version < WE_NEED:
        return [f"{python} is Python {version[0]}.{version[1]}, and {WE_NEED[0]}.{WE_NEED[1]} or later is needed"]
    pipelines = installed_pipelines(home)
    search = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(home.python)]))
    command = [python, "-P", str(PROBE), ",".join(_packages()), *map(str, pipelines)]
    probe = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": search})
    lines = probe.stdout.splitlines()
    if probe.returncode:
        lines.append(f"{python} ended with status {probe.returncode}: {''.join(probe.stderr.splitlines()[-1:])}")
    if not pipelines:
        lines.append(f"no pipeline in {home.config} starts our node: run `ksregnet gadgetron install`")
    return lines


def _packages() -> list[str]:
    needed = [line for line in metadata.requires("ksregnet") or () if "extra ==" not in line]
    return ["ksregnet", *(re.split(r"[^\w.-]", line)[0] for line in needed)]
