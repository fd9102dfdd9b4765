"""The one reader of tables as people save them: CSV, TSV, either gzipped, and Parquet.

    table = read_table(path, required=[("score", "distance"), "label"], optional=["group", "fold"])
    scores, genuine = table.numbers("score"), table.genuine("label")
    if "group" in table:
        (group,) = table.groups("group")
    raise table.error(row, "the cause. The remedy.")

Every method returns one value for each row that is not empty, in the file's order.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from datamodules.cells import Layout, Required, find_header, load_cells, unreadable
from datamodules.errors import InputError
from datamodules.files import one_path
from datamodules.labels import UNKNOWN, Labels
from datamodules.spelling import column_key, concatenate, plain_number, tidy_groups, tidy_identities

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MAX_ROWS = 20_000_000
MAX_BYTES = 8 * 2**30

SAME = ("1", "true", "genuine", "same", "yes", "match", "mated", "t", "y")
DIFFERENT = (
    *("0", "false", "impostor", "different", "no", "nonmatch", "nonmated", "f", "n"),
    *("imposter", "mismatch", "nomatch"),
)
THOUSANDS = r"\s*[+-]?[1-9]\d{0,2}[.,]\d{3}\s*"


@dataclass(frozen=True)
class Table:
    """`columns` gives the position in the file of each name that was asked for and found."""

    database: DuckDBPyConnection
    layout: Layout
    columns: dict[str, int]
    rows: int

    def __len__(self) -> int:
        return self.rows

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def error(self, row: int | np.integer, message: str) -> InputError:
        """An error that names the file and the line of `row`. Slow: make one only to raise it."""
        (number,) = self._one(f"SELECT rowid FROM cells LIMIT 1 OFFSET {int(row)}")
        return InputError(f"{self.layout.locate(number)}: {message}")

    def cell(self, name: str, row: int | np.integer) -> str:
        return self._one(f"SELECT {self._text(name)} FROM cells LIMIT 1 OFFSET {int(row)}")[0]

    def numbers(self, name: str) -> NDArray[np.float64]:
        """Finite numbers, with a decimal point or comma. Anything else is an error."""
        column = f"c{self.columns[name]}"
        values = self._floats(column)
        if not np.isfinite(values).all():
            self._refuse_thousands(name)
            values = self._floats(f"translate({column}::VARCHAR, ',−\u00a0', '.- ')")
        if len(bad := np.flatnonzero(~np.isfinite(values))):
            raise self._bad_cells(name, bad, "a finite number")
        return values

    def genuine(self, name: str) -> NDArray[np.bool_]:
        """True for the same person: 1/0, true/false, genuine/impostor, same/different, yes/no."""
        labels = self.texts(name)
        words = [column_key(plain_number(text)) for text in labels.names]
        valid = np.isin(words, (*SAME, *DIFFERENT, "-1"))
        if len(bad := np.flatnonzero(~valid[labels.codes])):
            raise self._bad_cells(name, bad, "1/0, true/false or genuine/impostor")
        if {"-1", "0"} <= set(words):
            bad = np.flatnonzero((np.array(words) == "-1")[labels.codes])
            raise self._bad_cells(name, bad, "1 or 0, like the other rows")
        return np.isin(words, SAME)[labels.codes]

    def groups(self, *names: str) -> tuple[Labels, ...]:
        """Columns that share their codes. Case and spaces are tidied; `NA` or none is UNKNOWN."""
        return _split(tidy_groups(concatenate([self.texts(name) for name in names])), len(names))

    def identities(self, *names: str) -> tuple[Labels, ...]:
        """Like `groups`, but case and leading zeros count, and a missing value is an error."""
        joined = tidy_identities(concatenate([self.texts(name) for name in names]))
        parts = _split(joined, len(names))
        for name, part in zip(names, parts, strict=True):
            if len(bad := np.flatnonzero(part.codes == UNKNOWN)):
                raise self._bad_cells(name, bad, "a name")
        return parts

    def texts(self, name: str) -> Labels:
        """The cells as they stand. An empty one has the name ''."""
        text = self._text(name)
        # With many names, a join is several times as fast as a cast to an ENUM.
        self.database.execute(
            "CREATE OR REPLACE TABLE words AS SELECT word, row_number() OVER (ORDER BY word) - 1 "
            f"AS code FROM (SELECT DISTINCT {text} AS word FROM cells)"
        )
        (names,) = self._one("SELECT list(word ORDER BY code) FROM words")
        codes = self._array("code::INTEGER", f"JOIN words ON {text} = word ORDER BY cells.rowid")
        return Labels(codes, tuple(names))

    def _refuse_thousands(self, name: str) -> None:
        """`1,234` is a fraction only where the rest of its column shows a decimal comma."""
        text = self._text(name)
        commas, points = self._one(
            f"SELECT count_if(contains({text}, ',')), count_if(contains({text}, '.')) FROM cells"
        )
        if commas in (0, len(self)):
            return
        doubtful = self._array(f"regexp_full_match({text}, '{THOUSANDS}')")
        if doubtful.any() and (points or doubtful.sum() == commas):
            row = int(doubtful.argmax())
            raise self.error(
                row,
                f"'{self.cell(name, row)}' in the column {self._title(name)} may be a fraction or "
                "thousands. Use one decimal mark throughout, and no thousands separator.",
            )

    def _bad_cells(self, name: str, rows: NDArray, expected: str) -> InputError:
        value = self.cell(name, rows[0]).strip()
        found = f"holds {value[:60]!r}" if value else "is empty"
        others = f" ({len(rows):,} rows are like this)" if len(rows) > 1 else ""
        return self.error(
            rows[0],
            f"the column {self._title(name)} {found}, where {expected} is needed{others}. "
            "Correct or remove the row.",
        )

    def _title(self, name: str) -> str:
        return repr(self.layout.header[self.columns[name]])

    def _text(self, name: str) -> str:
        return f"coalesce(c{self.columns[name]}::VARCHAR, '')"

    def _floats(self, expression: str) -> NDArray[np.float64]:
        return self._array(f"coalesce(try_cast({expression} AS DOUBLE), 'nan'::DOUBLE)")

    def _array(self, expression: str, clauses: str = "") -> NDArray:
        result = self.database.execute(f"SELECT {expression} AS value FROM cells {clauses}")
        return np.asarray(result.fetchnumpy()["value"])

    def _one(self, query: str) -> tuple:
        return self.database.execute(query).fetchall()[0]


def read_table(
    path: str | Path,
    required: Required,
    optional: Sequence[str] = (),
    columns: Mapping[str, str | None] | None = None,
    max_rows: int = MAX_ROWS,
) -> Table:
    """Read the named columns. A tuple in `required` lists alternatives, and all found are read.

    `columns` maps a name used here to the file's own. `table.layout.header` has all of the file's.
    """
    import duckdb

    path = require_file(path)
    names = [name for entry in required for name in ((entry,) if isinstance(entry, str) else entry)]
    names += optional
    renames = _renames(columns)
    if unknown := sorted(set(renames) - set(names)):
        raise InputError(
            f"columns: '{unknown[0]}' cannot be mapped. Choose from {', '.join(names)}."
        )
    database = _connect()
    try:
        layout = find_header(database, path, [*required, *renames], renames)
        positions = _positions(layout, names, renames)
        load_cells(database, layout, sorted(set(positions.values())), max_rows)
    except duckdb.Error as error:
        raise unreadable(path, error) from error
    if (
        database.execute("SELECT count(*) FROM cells").fetchall()[0][0]
        > layout.first_row + max_rows
    ):
        raise InputError(f"{path} has more than the limit of {max_rows:,} rows. Use a part of it.")
    database.execute(
        f"DELETE FROM cells WHERE rowid < {layout.first_row} OR empty AND NOT overflows"
    )
    rows, overflow = database.execute(
        "SELECT count(*), min(rowid) FILTER (overflows) FROM cells"
    ).fetchall()[0]
    if overflow is not None:
        raise InputError(
            f"{layout.locate(overflow)}: the row has more cells than the header's "
            f"{len(layout.header)}. Put quotes around cells that contain {layout.delimiter!r}."
        )
    if not rows:
        raise InputError(f"{path} has a header but no rows.")
    return Table(database, layout, positions, rows)


def read_header(
    path: str | Path, required: Required, columns: Mapping[str, str | None] | None = None
) -> tuple[str, ...]:
    """The file's own column names, without reading its rows."""
    import duckdb

    try:
        return find_header(_connect(), require_file(path), required, _renames(columns)).header
    except duckdb.Error as error:
        raise unreadable(Path(path), error) from error


def require_file(path: str | Path) -> Path:
    path = one_path(path)
    if not path.is_file():
        fault = "is not a file: name the one in it" if path.is_dir() else "is not a file"
        raise InputError(f"{path} {fault if path.exists() else 'does not exist'}.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 30} GB. Use a part of it.")
    return path


def _connect() -> DuckDBPyConnection:
    import duckdb

    # By default it spills into the working folder and downloads extensions.
    database = duckdb.connect(config={"temp_directory": "", "autoinstall_known_extensions": False})
    database.execute("SET enable_progress_bar = false")
    return database


def _renames(columns: Mapping[str, str | None] | None) -> dict[str, str]:
    if not isinstance(columns, Mapping | None):
        raise InputError("columns must map our names to the file's, as in {label:same}.")
    return {name: str(theirs) for name, theirs in (columns or {}).items() if theirs is not None}


def _positions(layout: Layout, names: Sequence[str], renames: Mapping[str, str]) -> dict[str, int]:
    keys = [column_key(title) for title in layout.header]
    mapped = {column_key(theirs) for theirs in renames.values()}
    positions = {}
    for name in names:
        key = column_key(renames.get(name, name))
        # With distance=score, the file's `score` is no longer a score.
        if key not in keys or (key in mapped and name not in renames):
            continue
        if keys.count(key) > 1:
            raise InputError(f"{layout.path} has two columns named '{key}'. Rename one of them.")
        positions[name] = keys.index(key)
    return positions


def _split(joined: Labels, parts: int) -> tuple[Labels, ...]:
    return tuple(Labels(codes, joined.names) for codes in np.split(joined.codes, parts))
