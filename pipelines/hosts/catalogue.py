"""What a client of the server may choose: registered gadgets, and files inside the operator's folders."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ksregnet_core.errors import InputError
from ksregnet_core.formats.messages import Config, ConfigName
from pipelines.chain import PIPELINE_2D
from pipelines.loader import SHIPPED, Pipeline, load_pipeline, parse_pipeline, read_xml

OPERATORS = frozenset({"device", "threads"})  # where the operator sets these, no pipeline can
TOGETHER = (  # a pipeline that sets one of a group takes none of that group from the operator
    frozenset({"prior", "prior_spokes", "prior_seconds"}),
    frozenset({"method", "weights"}),
    frozenset({"angles", "first_angle", "angle_step"}),
)
OF_CONTOURS = frozenset(
    {"contours", "sphere", "structures", "planning_image", "contours_fit", "target", "gate_structure"}
)


class Catalogue:
    """`settings` override the shipped pipelines, and fill in what any other leaves unset."""

    def __init__(self, settings: Mapping[str, Any], folders: Sequence[Path] = ()) -> None:
        for folder in folders:
            if not folder.is_dir():
                raise InputError(f"there is no folder {folder}")
        self._settings, self._folders = settings, list(dict.fromkeys(folder.resolve() for folder in folders))
        self.shipped = sorted(path.name for path in SHIPPED.glob("*.xml"))
        self.default = load_pipeline(SHIPPED / PIPELINE_2D).overridden(settings)

    def pipeline(self, config: Config | ConfigName) -> Pipeline:
        if isinstance(config, Config):
            return self._completed(config.xml, "the client's pipeline")
        name = config.name.strip().removesuffix(".xml") + ".xml"
        if name in self.shipped:
            return _with(load_pipeline(SHIPPED / name), self._settings)
        try:
            path = self.locate(Path(name))
        except InputError as error:
            raise InputError(f"{error}. The shipped pipelines are {', '.join(self.shipped)}") from None
        if not path.is_file():
            raise InputError(f"{name!r} is not a pipeline")
        return self._completed(read_xml(path), path.name)

    def locate(self, name: Path) -> Path:
        """The file or folder that a client means. The refusal is the same, whatever may exist elsewhere."""
        found = [path for folder in self._folders if (path := self._within(folder, name))]
        if len({path.resolve() for path in found}) > 1:
            raise InputError(f"{str(name)!r} is in several of the server's folders: give its whole path")
        if not found:
            raise InputError(f"{str(name)!r} is not in a folder that the server's operator has named with --folder")
        return found[0]

    def _within(self, folder: Path, name: Path) -> Path | None:
        """A path that reads as leading out is refused before the disk is asked anything."""
        path = folder / name
        if ".." in name.parts or not path.is_relative_to(folder):
            return None
        try:
            return path if self._stays_inside(path) and all(map(self._stays_inside, path.rglob("*"))) else None
        except (OSError, ValueError):
            return None

    def _stays_inside(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        return any(map(real.is_relative_to, self._folders)) and (real.is_file() or real.is_dir())

    def _completed(self, xml: bytes, name: str) -> Pipeline:
        return self.with_defaults(parse_pipeline(xml, name, self.locate))

    def with_defaults(self, pipeline: Pipeline) -> Pipeline:
        own = pipeline.settings.model_fields_set.union(*(group.model_fields_set for _, group in pipeline.stages))
        spoken_for = own.union(*(group for group in TOGETHER if group & own)) - OPERATORS
        if own & {"contours", "sphere"}:  # what the operator said of their contours is not true of these
            spoken_for |= OF_CONTOURS
        return _with(pipeline, {name: value for name, value in self._settings.items() if name not in spoken_for})


def _with(pipeline: Pipeline, settings: Mapping[str, Any]) -> Pipeline:
    """Settings of gadgets that the pipeline lacks are left out."""
    known = pipeline.values()
    return pipeline.overridden({name: value for name, value in settings.items() if name in known})
