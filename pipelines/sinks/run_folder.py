"""A run's folder: track.csv, beam.csv, images.h5 and run.json."""

import json
import os
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, Self

from gadgets.messages import GateBoundary, Pictures, Tracked
from gadgets.pictures import gate_image
from ksregnet_core.errors import InputError
from ksregnet_core.files import nearest_existing
from ksregnet_core.gating.decision import Decision
from pipelines.chain import Chain
from pipelines.sinks.beam_log import BeamLog
from pipelines.sinks.image_file import ImageFile
from pipelines.sinks.provenance import paths_of, provenance
from pipelines.sinks.track_csv import TrackCsv

FORMAT = "ksregnet-run-1"
TRACK, BEAM, IMAGES, RECORD = "track.csv", "beam.csv", "images.h5", "run.json"
REPORT, ANIMATION = "report.html", "animation.gif"
FILES = TRACK, BEAM, IMAGES, RECORD, REPORT, ANIMATION
NEXT_RECORD = f".{RECORD}.partial"
SPARE_BYTES = 4096  # by which the last record may outgrow the first


def holds_run(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in FILES)


def check_folder(folder: Path, overwrite: bool) -> None:
    """Refuse, before the scan starts, a folder that could not take its output."""
    existing = nearest_existing(folder)
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"cannot write to {folder}: {existing} is not a folder that you may write in")
    if holds_run(folder) and not overwrite:
        raise InputError(f"{folder} already holds a run: choose another folder, or replace the run with --overwrite")


def read_record(folder: Path) -> dict[str, Any]:
    try:
        record = json.loads((folder / RECORD).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{folder} holds no run: give a folder with a {RECORD}, as `ksregnet track` writes") from None
    except ValueError:
        raise InputError(f"{folder / RECORD} is cut off or damaged") from None
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise InputError(f"{folder / RECORD} is not in format {FORMAT}")
    return record


class _Files(NamedTuple):
    track: TrackCsv
    beam: BeamLog
    images: ImageFile


class RunFolder:
    """A sink, for a `with` block. Nothing is made or replaced before the first frame, so a refusal leaves no trace.

    `source` is the scan's path, which is kept out of the record.
    """

    def __init__(self, folder: Path, chain: Chain, overwrite: bool = False, source: Path | None = None) -> None:
        self.folder, self._chain, self._overwrite = folder, chain, overwrite
        if source and source.resolve() in [folder.resolve() / name for name in FILES]:
            raise InputError(
                f"the scan is itself one of the files that a run replaces in {folder}: choose another folder"
            )
        self.frames = self.untrusted = 0
        self._made_by = {"format": FORMAT, "started": datetime.now(UTC).isoformat(timespec="seconds")}
        self._made_by |= provenance(chain)
        self._private = paths_of(chain) | ({"scan": source} if source else {})
        self._early: list[Pictures] = []
        self._files: _Files | None = None
        self._open_files = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self._open_files.close()
        except Exception as failure:
            if not error:
                error = failure
                raise
        finally:
            if self._files:
                self._record(self._outcome(error))

    def write(self, message: object) -> None:
        if isinstance(message, Tracked):
            files = self._files or self._open()
            files.beam.write(message.verdict, message.timing.frame)
            files.track.write(message)
            self.frames += 1
            self.untrusted += not message.trusted
        elif isinstance(message, Decision) and self._files:
            self._files.beam.write(message)
        elif isinstance(message, GateBoundary):
            self.write(Pictures(lambda: [gate_image(message, self._chain.facts()["shape"])]))
        elif isinstance(message, Pictures) and self._files:
            self._files.images.may_skip = self._chain.host_facts["late_frames"] == "skip"  # it can follow the pace
            self._files.images.write(message)
        elif isinstance(message, Pictures):
            self._early.append(message)

    def _open(self) -> _Files:
        check_folder(self.folder, self._overwrite)
        self.folder.mkdir(parents=True, exist_ok=True)
        for name in FILES if self._overwrite else ():
            (self.folder / name).unlink(missing_ok=True)
        own = self._open_files.enter_context
        track = own(closing(TrackCsv(self.folder / TRACK)))  # first: of two runs that race for a folder, one fails here
        beam = own(closing(BeamLog(self.folder / BEAM)))
        self._record("running")
        room = (self.folder / RECORD).stat().st_size + SPARE_BYTES
        (self.folder / NEXT_RECORD).write_bytes(bytes(room))  # so that a full disk can still be recorded
        images = own(closing(ImageFile(self.folder / IMAGES, may_skip=False, lull=self._chain.lull)))
        self._files = _Files(track, beam, images)
        while self._early:
            self.write(self._early.pop(0))
        return self._files

    def _record(self, outcome: str) -> None:
        own = {
            "frames_tracked": self.frames,
            "frames_untrusted": self.untrusted,
            "frames_without_images": self._files.images.skipped if self._files else 0,
        }
        record = self._made_by | {"outcome": outcome, "scan": self._chain.facts() | own}
        partial = self.folder / NEXT_RECORD
        partial.touch()
        with partial.open("r+") as file:
            file.write(json.dumps(record, indent=2) + "\n")
            file.truncate()
        partial.replace(self.folder / RECORD)

    def _outcome(self, error: BaseException | None) -> str:
        if error is None:
            return "complete"
        if isinstance(error, KeyboardInterrupt):
            return "interrupted"
        if not isinstance(error, InputError):
            return f"failed: {getattr(error, 'strerror', None) or type(error).__name__}"
        words = str(error)
        for name, path in self._private.items():
            words = words.replace(str(path), f"<{name}>").replace(path.name or str(path), f"<{name}>")
        return f"failed: {words}"
