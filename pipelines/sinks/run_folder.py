"""A run's folder: track.csv, images.h5 and run.json."""

import json
import os
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from gadgets.messages import Pictures, Tracked
from ksregnet_core.errors import InputError
from pipelines.chain import Chain
from pipelines.sinks.image_file import ImageFile
from pipelines.sinks.track_csv import TrackCsv

FORMAT = "ksregnet-run-1"
TRACK, IMAGES, RECORD, REPORT, ANIMATION = FILES = "track.csv", "images.h5", "run.json", "report.html", "animation.gif"


def holds_run(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in FILES)


def check_folder(folder: Path, overwrite: bool) -> None:
    """Refuse, before the scan starts, a folder that could not take its output."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"cannot write to {folder}: {existing} is not a folder that you may write in")
    if holds_run(folder) and not overwrite:
        raise InputError(f"{folder} already holds a run: choose another folder, or replace the run with --overwrite")


def read_record(folder: Path) -> dict[str, Any]:
    record = json.loads((folder / RECORD).read_bytes())
    if record.get("format") != FORMAT:
        raise InputError(f"{folder / RECORD} is not in format {FORMAT}")
    return record


class RunFolder:
    """A sink, for a `with` block. Nothing is made or replaced before the first frame, so a refusal leaves no trace."""

    def __init__(self, folder: Path, chain: Chain, overwrite: bool = False) -> None:
        self.folder, self._chain, self._overwrite = folder, chain, overwrite
        self.frames = self.untrusted = 0
        self._started = datetime.now(UTC).isoformat(timespec="seconds")
        self._early: list[Pictures] = []
        self._files: tuple[TrackCsv, ImageFile] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._files:
            try:
                for file in self._files:
                    file.close()
            except OSError as failure:
                error = failure
                raise
            finally:
                self._record(_outcome(error))

    def write(self, message: object) -> None:
        if isinstance(message, Tracked):
            (self._files or self._open())[0].write(message)
            self.frames += 1
            self.untrusted += not message.trusted
        elif isinstance(message, Pictures) and self._files:
            self._files[1].write(message)
        elif isinstance(message, Pictures):
            self._early.append(message)

    def _open(self) -> tuple[TrackCsv, ImageFile]:
        check_folder(self.folder, self._overwrite)
        self.folder.mkdir(parents=True, exist_ok=True)
        for name in FILES if self._overwrite else ():
            (self.folder / name).unlink(missing_ok=True)
        may_skip = self._chain.host_facts["late_frames"] == "skip"
        self._files = TrackCsv(self.folder / TRACK), ImageFile(self.folder / IMAGES, may_skip)
        self._record("running")
        while self._early:
            self.write(self._early.pop(0))
        return self._files

    def _record(self, outcome: str) -> None:
        own = {
            "frames_tracked": self.frames,
            "frames_untrusted": self.untrusted,
            "frames_without_images": self._files[1].skipped if self._files else 0,
        }
        record = {
            "format": FORMAT,
            "version": version("ksregnet"),
            "started": self._started,
            "outcome": outcome,
            "pipeline": self._chain.pipeline.name,
            "gadgets": [gadget.name for gadget in self._chain.gadgets],
            "settings": self._chain.pipeline.values(),
            "scan": self._chain.facts() | own,
        }
        partial = self.folder / f".{RECORD}.partial"
        partial.write_text(json.dumps(record, indent=2) + "\n")
        partial.replace(self.folder / RECORD)


def _outcome(error: BaseException | None) -> str:
    if error is None:
        return "complete"
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    return f"failed: {error if isinstance(error, InputError) else type(error).__name__}"
