"""Terminal output. Results go to standard output; progress and status messages to standard error."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from io import TextIOWrapper
from typing import NoReturn

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Table

from layerspectra.engine.progress import format_time_left

# Markup and emoji codes are disabled, so that a run's name is printed literally.
_stdout = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200)
_stderr = Console(markup=False, emoji=False, highlight=False, stderr=True)

if isinstance(sys.stdout, TextIOWrapper):
    sys.stdout.reconfigure(errors="replace")  # for terminals that cannot encode a character


def _escape_control_characters(text: str, allowed: str = "") -> str:
    """Escape the control characters not in `allowed`: a layer or class name may contain any character."""
    return re.sub(
        r"[\x00-\x1f\x7f-\x9f]", lambda match: match[0] if match[0] in allowed else repr(match[0])[1:-1], text
    )


def write_stdout(text: str, end: str = "\n") -> None:
    sys.stdout.buffer.write(f"{text}{end}".encode())


def print_status(message: str, style: str | None = None) -> None:
    _stderr.print(_escape_control_characters(message, "\n"), style=style, soft_wrap=True)


def exit_with_error(message: str) -> NoReturn:
    print_status(f"Error: {message}", "red")
    sys.exit(1)


@contextmanager
def open_progress_bar() -> Iterator[Callable[[str, float, float | None], None]]:
    """Yield `update_bar(phase, fraction, seconds_left)`. Without a terminal, it prints a line per 10%."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    time_left_column = TextColumn("{task.fields[time_left]}")
    with Progress(
        *columns, time_left_column, console=_stderr, transient=True, disable=not _stderr.is_terminal
    ) as bar:
        task, last_printed = bar.add_task("Starting", total=1, time_left=""), ("", 0)

        def update_bar(phase: str, fraction: float, seconds_left: float | None) -> None:
            nonlocal last_printed
            bar.update(task, description=phase, completed=fraction, time_left=format_time_left(seconds_left))
            if bar.disable and last_printed != (
                last_printed := (phase.partition(":")[0], int(fraction * 10))
            ):
                print_status(f"{fraction:4.0%}  {phase}  {format_time_left(seconds_left)}".rstrip())

        yield update_bar


def print_title(title: str) -> None:
    _stdout.print(f"{title}\n", style="bold")


def print_lines(lines: Sequence[str]) -> None:
    _stdout.print("", *map(_escape_control_characters, lines), sep="\n")


def print_table(headers: Sequence[str], rows: Sequence[Sequence[str]], caption: str | None = None) -> None:
    """Print a table, unless it has no rows or only its first column."""
    if not rows or len(headers) < 2:
        return
    if caption:
        _stdout.print(f"\n{caption}", style="bold")
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, (header, *cells) in enumerate(zip(headers, *rows, strict=True)):
        is_numeric = index and not any(cell[:1].isalpha() for cell in cells)
        table.add_column(
            header, justify="right" if is_numeric else "left", no_wrap=not index, overflow="fold"
        )
    for row in rows:
        table.add_row(*map(_escape_control_characters, row))
    _stdout.print(table)
