"""Finds and reads the public data. A file that cannot be read ends the run, saying why."""

from __future__ import annotations

import csv
import functools
import itertools
import math
import re
import unicodedata
from collections.abc import Sequence
from datetime import date
from pathlib import Path

import dateutil.parser
import numpy as np

from common import Array, Labelled

SOURCES = {
    "names": "Sean Robertson's surnames, one file a language, from "
    "https://github.com/spro/practical-pytorch",
    "bike_sharing": "the UCI Bike Sharing data from https://doi.org/10.24432/C5W894",
    "sentiment": "the UCI Sentiment Labelled Sentences from https://doi.org/10.24432/C57604",
    "g2p_en": "Kyubyong Park and Jongseok Kim's model from https://github.com/Kyubyong/g2p",
}

# The type, least value and greatest value of each numeric column of the bike tables.
_COLUMNS = {
    "yr": (int, 0, 99),
    "mnth": (int, 1, 12),
    "hr": (int, 0, 23),
    "weathersit": (int, 1, 4),
    "temp": (float, 0, 1),
    "hum": (float, 0, 1),
    "windspeed": (float, 0, 1),
    "cnt": (int, 0, 100_000),
}
_FEWEST_DAYS = 30

# The label follows the last tab or, in a line that was saved as CSV, the last comma or semicolon.
_REVIEW = re.compile(r'(?P<sentence>.*\t|[^\t]*[,;])[ "]*(?P<label>[01])(\.0+)?"?')


def find(path: Path | None, dataset: str, pattern: str) -> list[Path]:
    """The file `path`, or the matching files in that folder or where a download has them."""
    advice = f"Get {SOURCES[dataset]}, unpack it, and pass its folder as --data PATH."
    if path is None:
        raise SystemExit(f"This example needs data. {advice}")
    if path.is_file() and path.suffix.lower() != ".zip":
        return [path]
    for folder in (*sorted(path.glob(f"{dataset}*")), path / "data" / dataset, path):
        if files := sorted(file for file in folder.glob(pattern) if file.name[0] != "."):
            return files
    raise SystemExit(f"{path} is not a folder with {pattern} in it. {advice}")


def read_lines(path: Path) -> list[tuple[str, str]]:
    """Each line that holds something, after the words that locate it in a message."""
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise SystemExit(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SystemExit(f"{path}, line {line}: not UTF-8 text; save it as UTF-8") from None
    if "\0" in text:
        raise SystemExit(f"{path} has NUL bytes, so it is not plain text; save it as UTF-8")
    lines = enumerate(text.split("\n"), 1)  # splitlines() would cut two IMDb reviews at U+0085.
    found = [(f"{path}, line {at}", line) for at, line in lines if re.search(r"\w", line)]
    if not found:
        raise SystemExit(f"{path} is empty")
    return found


def tidy(text: str) -> str:
    """Lower case, with one way to write each accent, apostrophe and space."""
    text = unicodedata.normalize("NFKC", text).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return " ".join(text.lower().split())


def words(sentence: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+(?:'\w+)*", tidy(sentence)))


def read_surnames(path: Path | None) -> tuple[list[str], list[Labelled]]:
    """The languages, and each surname with the index of its language."""
    folder = find(path, "names", "*.txt")[0].parent  # One language's file stands for them all.
    files = find(folder, "names", "*.txt")
    files = [file for file in files if file.stem.lower() not in ("license", "readme")]
    if len(files) < 2:
        raise SystemExit(f"{folder} has too few languages; expected two or more, as Czech.txt is")
    rows = []
    for language, file in enumerate(files):
        for place, line in read_lines(file):
            name = line.strip(' \t",;')
            if re.search(r"[\t,;\d]", name):
                raise SystemExit(f"{place}: {line[:60]!r}; expected one surname a line")
            rows.append((tuple(tidy(name)), language))
    return [file.stem for file in files], rows


def read_reviews(path: Path | None) -> list[Labelled]:
    """The words of each sentence, with 1 if it is positive and 0 if not."""
    rows = []
    for file in find(path, "sentiment", "*_labelled.txt"):
        # Not as CSV: some sentences open a quotation and never close it.
        for place, line in read_lines(file):
            review = _REVIEW.fullmatch(line.rstrip(" \t,;"))
            if not review or not (sentence := words(review["sentence"])):
                raise SystemExit(f"{place}: {line[-60:]!r}; expected words, a tab, and 0 or 1")
            rows.append((sentence, int(review["label"])))
    if len({label for _, label in rows}) < 2:
        raise SystemExit(f"{path} has only one label; expected both 0 and 1")
    return rows


def read_rentals(path: Path | None, name: str, columns: Sequence[str]) -> dict[str, Array]:
    """`date` and the given columns of day.csv or hour.csv, in order of time."""
    [file] = find(path, "bike_sharing", name)
    rows: dict[tuple[date, float], list[float]] = {}
    for place, cells in _read_table(file, ["dteday", "yr", "mnth", *columns], name):
        try:
            day = _date(cells.pop("dteday"), *(_number(cells, key) for key in ("yr", "mnth")))
            when = day, _number(cells, "hr") if "hr" in cells else 0
            if when in rows:
                raise ValueError(f"a second row for the same time on {day}; is this {name}?")
            rows[when] = [_number(cells, column) for column in columns]
        except ValueError as error:
            raise SystemExit(f"{place}: {error}") from None
    times = sorted(rows)
    days = sorted({day for day, _ in times})
    if len(days) < _FEWEST_DAYS:
        raise SystemExit(f"{file} has {len(days)} days; expected at least {_FEWEST_DAYS}")
    for before, after in itertools.pairwise(days):
        if (after - before).days > 1:
            raise SystemExit(f"{file} jumps from {before} to {after}; expected every day")
    table = dict(zip(columns, np.array([rows[when] for when in times]).T, strict=True))
    return {"date": np.array([day for day, _ in times], "datetime64[D]"), **table}


def _read_table(file: Path, columns: list[str], name: str) -> list[tuple[str, dict[str, str]]]:
    """The named cells of each row below the header, which may have a title above it."""
    lines = list(itertools.dropwhile(lambda line: "dteday" not in tidy(line[1]), read_lines(file)))
    if not lines:
        raise SystemExit(f"{file} has no header with dteday in it; is this {name}?")
    delimiter = max(",;\t|", key=lines[0][1].count)
    (top, header), *rows = (
        (place, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
        for place, line in lines
    )
    header = [tidy(cell) for cell in header]
    for column in columns:
        if (count := header.count(column)) != 1:
            raise SystemExit(f"{top}: {count} columns named {column}; expected one, as in {name}")
    for place, cells in rows:
        if any(header[len(cells) :]) or any(cells[len(header) :]):
            raise SystemExit(f"{place}: {len(cells)} cells; expected {len(header)}, as the header")
    return [(place, {key: cells[header.index(key)] for key in columns}) for place, cells in rows]


def _number(cells: dict[str, str], column: str) -> float:
    kind, least, most = _COLUMNS[column]
    try:
        value = float(cells[column].replace(",", "."))
    except ValueError:
        value = math.nan
    if not least <= value <= most or kind(value) != value:
        noun = "a whole number, with no thousands separator," if kind is int else "a number"
        raise ValueError(f"{column} is {cells[column]!r}; expected {noun} from {least} to {most}")
    return value


@functools.cache
def _date(text: str, years_since_2011: float, month: float) -> date:
    """Spreadsheets write 1/2/11 for either January or February. The row's own month decides."""
    year = 2011 + years_since_2011
    for dayfirst, yearfirst in ((False, False), (True, False), (False, True)):
        try:
            day = dateutil.parser.parse(text, dayfirst=dayfirst, yearfirst=yearfirst).date()
        except (ValueError, OverflowError):
            continue
        if (day.year, day.month) == (year, month):
            return day
    raise ValueError(f"dteday is {text!r}; expected a date such as {year:.0f}-{month:02.0f}-01")
