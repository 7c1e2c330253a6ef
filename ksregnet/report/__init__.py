"""What a finished run comes to: a summary in words, and a page that needs no other file."""

from pathlib import Path

from ksregnet.report.run import Run, Truth
from ksregnet.report.summary import summary


def conclude(folder: Path, truth: Truth | None = None, page: bool = True) -> str:
    """Write the report into a run's folder, and return the summary."""
    run = Run.read(folder, truth)
    lines = summary(run)
    if not page:
        return "\n".join([*lines, f"Output: {folder}"])
    from ksregnet.report.page import write_page  # matplotlib takes half a second to import

    return "\n".join([*lines, f"Report: {write_page(run)}"])
