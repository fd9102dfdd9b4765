"""The publishers' lists, which have no header and may have rows of several lengths."""

import csv
import logging
from collections.abc import Callable, Iterator
from pathlib import Path

from datamodules.errors import InputError
from datamodules.tables import MAX_ROWS, require_file

log = logging.getLogger(__name__)


MAX_TITLE_LINES = 5
MAX_LINE_LENGTH = 10_000


def read_list[Record](
    path: Path, parse: Callable[[list[str]], Record], form: str, header: str | None = None
) -> Iterator[tuple[int, Record]]:
    """Yield each line's number and record. `parse` raises ValueError for words not in `form`.

    Lines above the first record are a title. After it, a line that does not parse is an error.
    A title is reported, unless it has the word `header`.
    """
    titles: list[tuple[int, str]] = []
    started = False
    for number, line in _lines(require_file(path)):
        try:
            if not (words := _split(line)):
                continue
            record = parse(words)
        except (ValueError, csv.Error) as error:
            if started or len(titles) == MAX_TITLE_LINES:
                raise _malformed(path, *((number, line) if started else titles[0]), form) from error
            titles.append((number, line))
            continue
        if not started:
            started = True
            for title in titles:
                _skip_title(path, *title, form, header)
        yield number, record
    if not started:
        raise _malformed(path, *titles[0], form) if titles else InputError(f"{path} is empty.")


def path_parts(text: str) -> list[str]:
    return text.replace("\\", "/").split("/")


def whole_number(word: str) -> int:
    """Spreadsheets and pandas also write 2 as `2.0`."""
    if word.isdecimal():
        return int(word)
    if not (value := float(word.replace(",", "."))).is_integer():
        raise ValueError(f"{word} is not a whole number")
    return int(value)


def _skip_title(path: Path, number: int, line: str, form: str, header: str | None) -> None:
    words = _split(line)
    # LFW's first line gives the sizes of its folds.
    if header in words or (len(words) <= 2 and "".join(words).isdecimal()):
        return
    # A damaged record must not pass for a title.
    if any(word.isdecimal() for word in words[1:3]):
        raise _malformed(path, number, line, form)
    log.warning("%s, line %d: skipped as a title: %.80r", path, number, line)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH), ""), start=1):
            if "\0" in line:
                raise InputError(f"{path}, line {number}: this is not UTF-8 text. Save it as such.")
            if number > MAX_ROWS or len(line) == MAX_LINE_LENGTH:
                raise InputError(
                    f"{path}, line {number}: a list is limited to {MAX_ROWS:,} lines of "
                    f"{MAX_LINE_LENGTH:,} characters."
                )
            yield number, line.strip()


def _split(line: str) -> list[str]:
    if "\t" in line:
        delimiter = "\t"
    elif ";" in line:
        delimiter = ";"
    else:
        # Between spaces, a comma is a decimal mark.
        delimiter = "," if line.count(",") + 1 >= len(line.split()) else " "
    if '"' in line:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    else:
        cells = line.split(delimiter)
    words = list(map(str.strip, cells))
    if delimiter == " ":
        return list(filter(None, words))
    # Spreadsheets pad short rows. An empty cell inside a row stays, or the rest would shift.
    while words and not words[-1]:
        words.pop()
    return words


def _malformed(path: Path, number: int, line: str, form: str) -> InputError:
    return InputError(f"{path}, line {number}: expected {form}, but found {line[:80]!r}.")
