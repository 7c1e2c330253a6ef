"""CSV files that hold whole rows at every moment, and whose text stays text."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

FORMULA_STARTS = tuple("=+-@\t\r'")  # a spreadsheet would run such a cell; the apostrophe makes the rule reversible


def as_text(name: str) -> str:
    return f"'{name}" if name.startswith(FORMULA_STARTS) else name


def read_rows(path: Path, *text_columns: str) -> Iterator[dict[str, str]]:
    """The rows, with `as_text` undone in those of the named columns that the file has."""
    with path.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if None not in row.values():  # a power cut can leave half a row
                yield row | {name: row[name].removeprefix("'") for name in text_columns if name in row}


class RowFile:
    """A new file, with no buffer."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self._file, self._size = path.open("xb", buffering=0), 0
        try:
            self.append([columns])
        except OSError:
            self.close()
            raise

    def append(self, rows: Iterable[Sequence[object]]) -> None:
        """All of the rows reach the file at once, or none: a full disk leaves no half of a number."""
        text = io.StringIO()
        csv.writer(text).writerows(rows)
        data = text.getvalue().encode()
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            self._file.seek(self._file.truncate(self._size))
            raise OSError(error.errno, error.strerror, Path(self._file.name).name) from None
        self._size = self._file.tell()

    def close(self) -> None:
        self._file.close()
