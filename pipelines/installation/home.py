"""Where a Gadgetron server keeps things."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from ksregnet_core.errors import InputError


@dataclass(frozen=True)
class Home:
    root: Path

    @property
    def config(self) -> Path:
        """The pipelines that a client can name."""
        return self.root / "share" / "gadgetron" / "config"

    @property
    def python(self) -> Path:
        """The server appends it to a node's PYTHONPATH."""
        return self.config.with_name("python")


def find_home(named: Path | None) -> Home:
    """As the server does: the one named, else GADGETRON_HOME, else the folder above the program's own."""
    root = named or os.environ.get("GADGETRON_HOME")
    if not root and (program := shutil.which("gadgetron")):
        root = Path(program).resolve().parents[1]
    if not root:
        raise InputError("gadgetron is not on the PATH, and GADGETRON_HOME is not set: name its folder with --home")
    home = Home(Path(root).absolute())
    if not home.config.parent.is_dir():
        raise InputError(f"{home.root} is not Gadgetron's home: it has no share/gadgetron. Create that for a new home")
    return home
