"""A table file to cells of text in DuckDB, below the header that has the required names."""

import csv
import glob
import gzip
import io
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from datamodules.errors import InputError
from datamodules.spelling import column_key

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

DELIMITERS = (",", ";", "\t", "|")
HEADER_WITHIN_ROWS = 50
MAX_COLUMNS = 256
OPEN_QUOTE = "a quotation mark is not closed. Close or remove it"

# A name, or a tuple of names of which one is enough.
Required = Sequence[str | tuple[str, ...]]

READ_CSV = """read_csv($path, delim=$delimiter, columns=$columns, header=false, auto_detect=false,
    null_padding=true, quote='"', escape='"', hive_partitioning=false, compression=$compression,
    {options})"""
READ_PARQUET = "read_parquet($path, hive_partitioning=false)"


@dataclass(frozen=True)
class Layout:
    """`delimiter` is None for Parquet. `first_row` counts the rows above the data."""

    path: Path
    delimiter: str | None
    header: tuple[str, ...]
    first_row: int

    def locate(self, row: int) -> str:
        """DuckDB skips blank lines without counting them, so an error's line is counted here."""
        if self.delimiter is not None:
            with _open(self.path) as file:
                reader = csv.reader(file, delimiter=self.delimiter)
                with suppress(csv.Error):
                    for _ in islice(filter(None, reader), row, None):
                        return f"{self.path}, line {reader.line_num}"
        return f"{self.path}, row {row + 1}"


def find_header(
    database: DuckDBPyConnection, path: Path, required: Required, renames: Mapping[str, str]
) -> Layout:
    choices = [(names,) if isinstance(names, str) else names for names in required]
    choices = [tuple(renames.get(name, name) for name in names) for names in choices]

    def missing(layout: Layout) -> list[tuple[str, ...]]:
        present = {column_key(name) for name in layout.header}
        return [names for names in choices if present.isdisjoint(map(column_key, names))]

    candidates = []
    for delimiter in (None,) if _is_parquet(path) else DELIMITERS:
        for layout in _top_rows(database, path, delimiter):
            if not missing(layout):
                return layout
            candidates.append(layout)
    if not candidates:
        raise InputError(f"{path} is empty, or is not text. Save it as CSV (UTF-8).")
    best = min(candidates, key=lambda c: (len(missing(c)), -len(c.header), c.first_row))
    wanted = ", ".join(" or ".join(f"'{name}'" for name in names) for names in missing(best))
    where = path if best.delimiter is None else best.locate(best.first_row - 1)
    raise InputError(
        f"{where}: no column is named {wanted}. The header seems to be {list(best.header[:30])}. "
        f"Rename the columns, or map them with the setting columns."
    )


def load_cells(
    database: DuckDBPyConnection, layout: Layout, kept: Sequence[int], max_rows: int
) -> None:
    """Fill the table `cells` with `c<i>` for each kept column, and `empty` and `overflows`."""
    import duckdb

    width = len(layout.header)
    columns = ", ".join(f"#{i + 1} AS c{i}" for i in kept)
    create = f"CREATE OR REPLACE TABLE cells AS SELECT {columns},"
    limit = f"LIMIT {layout.first_row + max_rows + 1}"
    if layout.delimiter is None:
        empty = " AND ".join(f"#{i + 1} IS NULL" for i in range(width))
        database.execute(
            f"{create} {empty} AS empty, false AS overflows FROM {READ_PARQUET} {limit}",
            {"path": _literal(layout.path)},
        )
        return
    empty = " AND ".join(_blank(f"#{i + 1}") for i in range(width))
    query = f"{create} {empty} AS empty, NOT {_blank(f'#{width + 1}')} AS overflows FROM "
    parameters = _csv_parameters(layout.path, layout.delimiter, width + 1)
    try:
        database.execute(f"{query}{READ_CSV.format(options='parallel=true')} {limit}", parameters)
    except duckdb.Error as error:
        # Line breaks in quotes need the serial reader, and mixed line ends the lenient one. That
        # one lets a stray quote swallow rows, so it never gets a file with a quoting fault.
        quoting = any(sign in str(error) for sign in ("quoted new lines", "unterminated quote"))
        options = "parallel=false" if quoting else "strict_mode=false"
        database.execute(f"{query}{READ_CSV.format(options=options)} {limit}", parameters)
    _refuse_open_quote(layout.path, layout.delimiter)


def unreadable(path: Path, error: Exception) -> InputError:
    text = str(error)
    line = re.search(r"Error on Line: (\d+)", text)
    if "not utf-8" in text:
        cause = "this is not UTF-8 text. Save the file as CSV (UTF-8)"
    elif "unterminated quote" in text:
        cause = OPEN_QUOTE
    else:
        cause = f"cannot be read as CSV, gzipped CSV or Parquet ({text.splitlines()[0]})"
    return InputError(f"{path}{f', line {line[1]}' if line else ''}: {cause}.")


def _refuse_open_quote(path: Path, delimiter: str) -> None:
    """DuckDB takes a quote that is still open at the end of the file for one long cell."""
    with _open(path) as file:
        if sum(block.count('"') for block in iter(lambda: file.read(2**22), "")) % 2 == 0:
            return
    with _open(path) as file:
        reader, closed = csv.reader(file, delimiter=delimiter, strict=True), 0
        try:
            for _ in reader:
                closed = reader.line_num
        except csv.Error as error:
            raise InputError(f"{path}, line {closed + 1}: {OPEN_QUOTE}.") from error


def _open(path: Path) -> io.TextIOWrapper:
    binary = gzip.GzipFile(path) if _is_gzip(path) else path.open("rb")
    return io.TextIOWrapper(binary, encoding="utf-8-sig", errors="replace", newline="")


def _top_rows(database: DuckDBPyConnection, path: Path, delimiter: str | None) -> list[Layout]:
    if delimiter is None:
        schema = database.execute(f"DESCRIBE FROM {READ_PARQUET}", {"path": _literal(path)})
        return [Layout(path, None, tuple(column[0] for column in schema.fetchall()), 0)]
    source = READ_CSV.format(options="strict_mode=false, parallel=false")
    rows = database.execute(
        f"SELECT [*COLUMNS(*)] FROM {source} LIMIT {HEADER_WITHIN_ROWS}",
        _csv_parameters(path, delimiter, MAX_COLUMNS),
    ).fetchall()
    layouts = []
    for number, (row,) in enumerate(rows):
        header = [(cell or "").strip() for cell in row]
        while header and not header[-1]:
            header.pop()
        if header:
            layouts.append(Layout(path, delimiter, tuple(header), number + 1))
    return layouts


def _blank(cell: str) -> str:
    return f"({cell} IS NULL OR {cell} < '!' AND trim({cell}, ' \t') = '')"


def _csv_parameters(path: Path, delimiter: str, width: int) -> dict[str, object]:
    columns = {f"column{i}": "VARCHAR" for i in range(width)}
    return {
        "path": _literal(path),
        "delimiter": delimiter,
        "columns": columns,
        "compression": "gzip" if _is_gzip(path) else "none",
    }


def _is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def _literal(path: Path) -> str:
    """DuckDB would expand `[`, `*` and `?`, and fetch what looks like a URL."""
    return glob.escape(str(path.absolute()))
