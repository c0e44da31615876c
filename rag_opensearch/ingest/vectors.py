"""Reads passages that were chunked and encoded elsewhere, after checking the files as a whole.

Passages come as JSON Lines, or as TSV in DPR's form. Their vectors are in the rows, or in NumPy's
`.npy` files, which are read a block at a time and never unpickled.
"""

import csv
import gzip
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, groupby, islice, repeat
from operator import itemgetter
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, Final

import numpy as np
from numpy.lib.format import open_memmap
from numpy.typing import NDArray

from rag_opensearch.acl import Acl
from rag_opensearch.errors import InputError, check_count, check_instance
from rag_opensearch.formats.jsonl import fold_keys, read_rows
from rag_opensearch.formats.options import Columns, ends_with
from rag_opensearch.formats.parsed import Row
from rag_opensearch.formats.text import (
    TextStream,
    check_encoding,
    guess_notice,
    unreadable,
    wrong_encoding,
)
from rag_opensearch.ingest.chunking import PassageEncoder
from rag_opensearch.ingest.rows import (
    Item,
    LinksAndDates,
    RowIds,
    document_from_row,
    filed_row,
    filing_of,
    refused_row,
)
from rag_opensearch.store.records import canonical_path
from rag_opensearch.types import EncodedDocument, EncoderIdentity, Failure, Filing, Notify

BLOCK_ROWS: Final = 1024

_MOST_SPREAD: Final = 32
# As a share of the vector's length: a cosine of 0.98. An int8 encoder drifts by up to 0.06.
_TOLERANCE: Final = 0.2
# Rows that are the same to within rounding cannot be out of step.
_ROUNDING: Final = 0.01

_TSV: Final = (".tsv", ".tsv.gz")
_PASSAGES: Final = (*_TSV, ".jsonl", ".jsonl.gz", ".ndjson", ".ndjson.gz")
_VECTORS: Final = (".npy",)
_NO_COLUMNS: Final = Columns()
_LARGEST: Final = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class EncodedFiles:
    """The files to import. The nth passage has the nth row of `vectors`, or its own `vector`."""

    passages: list[Path]
    vectors: list[Path]
    acl: Acl | None
    encoding: str | None
    limit: int | None

    @classmethod
    def named(
        cls, paths: Iterable[str | Path], acl: Acl | None, encoding: str | None, limit: int | None
    ) -> "EncodedFiles":
        check_instance(acl, Acl, "acl")
        check_encoding(encoding)
        if limit is not None:
            check_count(limit, "The limit", sys.maxsize)
        files = _files(paths)
        passages = [file for file in files if ends_with(file, _PASSAGES)]
        if not passages:
            raise InputError(f"No passages are named. Add a file of {', '.join(_PASSAGES)}.")
        return cls(passages, [f for f in files if ends_with(f, _VECTORS)], acl, encoding, limit)

    def checked(
        self, encoder: PassageEncoder, verify: bool, notify: Notify, row_ids: RowIds
    ) -> Iterator[Item]:
        """Return the documents, or raise at once if the files misfit each other or the encoder."""
        notify("Checking the passages and their vectors")
        sample = self._survey(encoder.identity, notify)
        if keys := [key for document in sample for key in document.metadata]:
            notify(f"Other columns and keys, such as {keys[0]!r}, are stored as metadata.")
        if verify:
            _check_against(encoder, sample)
        for file, items in self._by_file(encoder.identity):
            row_ids.preview(file, items)
        by_file = self._by_file(encoder.identity)
        return (item for file, items in by_file for item in row_ids.last(file, items, notify))

    def _by_file(self, identity: EncoderIdentity) -> Iterator[tuple[Path, Iterator[Item]]]:
        for file, pairs in groupby(self._read(identity), itemgetter(0)):
            yield Path(file), map(itemgetter(1), pairs)

    def _survey(self, identity: EncoderIdentity, notify: Notify) -> list[EncodedDocument]:
        starts = [0, *accumulate(_count_vectors(path, identity) for path in self.vectors)]
        marked = set(starts)
        sample, rows, failure = _Sample(), 0, None
        guesses: dict[str, str] = {}
        for _, item in self._read(identity, guesses):
            if not isinstance(item, Failure):
                sample.offer(item, rows in marked)
            elif not self.vectors or rows < max(starts[-1], 1):
                failure = failure or item
            rows += 1
        for file, guess in guesses.items():
            notify(f"{file}: {guess_notice(guess)}")
        vectors = min(starts[-1], self.limit or sys.maxsize)
        if not sample.documents():
            cause = failure or f"{self.passages[0]} has no rows. Check what wrote it."
            raise InputError(f"No passage can be imported. {cause}")
        if self.vectors and rows != vectors:
            raise InputError(
                f"There are {rows:,} passages and {vectors:,} vectors, so nothing was stored. "
                "Name every file, in order. If only the end of one side is missing, pass "
                f"--limit {min(rows, vectors)}."
                + (f" The first row that cannot be used is {failure}" if failure else "")
            )
        return sample.documents()

    def _read(
        self, identity: EncoderIdentity, guesses: dict[str, str] | None = None
    ) -> Iterator[tuple[str, EncodedDocument | Failure]]:
        """One item for each row, so that a bad one does not put the rest out of step."""
        filings = {path: filing_of(canonical_path(path), path, self.acl) for path in self.passages}
        rows = (
            (filings[path], row)
            for path in self.passages
            for row in (_read_tsv if ends_with(path, _TSV) else read_rows)(path, self.encoding)
        )
        vectors = chain(chain.from_iterable(map(_read_vectors, self.vectors)), repeat(None))
        for (filing, row), vector in islice(zip(rows, vectors, strict=False), self.limit):
            if isinstance(row, Failure):
                yield filing.file, row
                continue
            if row.guess and guesses is not None:
                guesses[filing.file] = row.guess
            try:
                yield filing.file, self._document(row, vector, identity, filing)
            except InputError as error:
                yield filing.file, refused_row(row, _NO_COLUMNS, error)

    def _document(
        self, row: Row, vector: NDArray[Any] | None, identity: EncoderIdentity, filing: Filing
    ) -> EncodedDocument:
        fields = fold_keys(row.fields, ["vector"])
        if not self.vectors:
            missing = (
                "The row has no `vector` that is a list of numbers. Add it, or name .npy files."
            )
            vector = parsed_vector(fields.pop("vector", None), identity, missing)
        elif "vector" in fields:
            raise InputError("The row has a `vector`, and .npy files are named too. Keep one.")
        document = document_from_row(replace(row, fields=fields), self.acl)
        if not document.text.strip():
            raise InputError("The text is empty. Give it text, or remove the row and its vector.")
        if vector is None:
            raise InputError("The .npy files end before this row.")
        # Not-a-number fails both comparisons.
        if not 0 < float(np.abs(vector).max()) <= _LARGEST:
            raise InputError("The vector is all zeros, or not finite. Encode the passage again.")
        document = filed_row(LinksAndDates().added(document, row), row, _NO_COLUMNS, filing)
        return EncodedDocument(**vars(document), vector=vector.astype(np.float32))


def _files(paths: Iterable[str | Path]) -> list[Path]:
    # A bare string would otherwise be read as one path per letter.
    named = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    if not all(isinstance(path, str | Path) for path in named):
        raise InputError("`paths` must be a list of file paths.")
    files = [Path(path) for path in named]
    for file in files:
        if not ends_with(file, _PASSAGES + _VECTORS):
            raise InputError(
                f"{file}: Unsupported file type. Give passages in {', '.join(_PASSAGES)}, and "
                "vectors in .npy. Pickles are never read: convert them with numpy.save."
            )
        # A pipe would not do, as each file is read more than once.
        if not file.is_file():
            raise InputError(f"{file}: There is no such regular file. Check the path.")
    return files


def _count_vectors(path: Path, identity: EncoderIdentity) -> int:
    count, dimension = _open_vectors(path).shape
    if dimension != identity.dimension:
        raise InputError(f"{path}: {_other_dimension(dimension, identity)}")
    return int(count)


def parsed_vector(
    value: object, identity: EncoderIdentity, fault: str = "It is not a list of numbers."
) -> NDArray[np.float64]:
    # NumPy would also take "1" and true.
    if not isinstance(value, list) or not set(map(type, value)) <= {int, float}:
        raise InputError(fault)
    if len(value) != identity.dimension:
        raise InputError(_other_dimension(len(value), identity))
    try:
        return np.array(value, np.float64)
    except OverflowError:
        return np.full(len(value), np.inf)


def _other_dimension(dimension: int, identity: EncoderIdentity) -> str:
    return (
        f"A vector has {dimension} numbers, but those of the encoder {identity.name!r} have "
        f"{identity.dimension}. Name the model that made it with --encoder or --profile."
    )


def _open_vectors(path: Path) -> NDArray[Any]:
    """The file's array, mapped and not yet read."""
    try:
        array: NDArray[Any] = open_memmap(path, mode="r")
    except OSError as error:
        raise InputError(str(unreadable(path, error))) from None
    except (ValueError, OverflowError, SyntaxError, TokenError):
        raise InputError(
            f"{path}: The file is cut short, or is not a plain array. Pickles are never read. "
            "Write it with numpy.save, from an array of floats with a row for each passage."
        ) from None
    if array.ndim != 2 or array.dtype.kind != "f":
        raise InputError(
            f"{path}: The array is {array.dtype} with shape {array.shape}. "
            "Save floats, with a row for each passage."
        )
    return array


def _read_vectors(path: Path) -> Iterator[NDArray[Any]]:
    for start in range(0, len(_open_vectors(path)), BLOCK_ROWS):
        # Mapped anew each time, as what was read stays resident for as long as its map lives.
        yield from np.array(_open_vectors(path)[start : start + BLOCK_ROWS], order="C")


class _Sample:
    """Passages at even steps through a stream of unknown length, its last, and marked ones."""

    def __init__(self) -> None:
        self._spread: dict[int, EncodedDocument] = {}
        self._marked: dict[int, EncodedDocument] = {}
        self._last: dict[int, EncodedDocument] = {}
        self._seen, self._step = 0, 1

    def offer(self, document: EncodedDocument, marked: bool) -> None:
        self._last = {self._seen: document}
        if marked:
            self._marked |= self._last
        if self._seen % self._step == 0:
            self._spread |= self._last
        if len(self._spread) > _MOST_SPREAD:
            self._step *= 2
            self._spread = {n: each for n, each in self._spread.items() if n % self._step == 0}
        self._seen += 1

    def documents(self) -> list[EncodedDocument]:
        chosen = self._spread | self._marked | self._last
        return [chosen[number] for number in sorted(chosen)]


def _check_against(encoder: PassageEncoder, documents: Sequence[EncodedDocument]) -> None:
    """Refuse vectors that are not the encoder's own, by encoding their passages again."""
    fresh = encoder.encode_passages([(each.title, each.text) for each in documents])
    given = np.array([each.vector for each in documents], np.float64)
    lengths = np.linalg.norm(fresh, axis=1)
    # distances[i, j]: from the vector given for passage i to the fresh one of passage j.
    distances = np.array([np.linalg.norm(fresh - vector, axis=1) / lengths for vector in given])
    own = distances.diagonal()
    wrong = own > _TOLERANCE
    # Where all texts are alike, a neighbour's vector is within the tolerance too.
    if not wrong.any() and (astray := own > distances.min(axis=1) + _ROUNDING).mean() > 1 / 3:
        wrong = astray
    if not wrong.any():
        return
    cosines = (given * fresh).sum(axis=1) / (np.linalg.norm(given, axis=1) * lengths)
    if (own > _TOLERANCE).any() and cosines.min() > 1 - _TOLERANCE**2 / 2:
        remedy = "They differ in length only: normalise them just as the encoder does."
    elif wrong[0]:
        remedy = (
            "Name their model with --encoder, and check that it was given the same titles and "
            "prefix, and that rows and files are in the same order."
        )
    else:
        remedy = "Those before it agree: check that rows and files are in the same order."
    raise InputError(
        f"{wrong.sum()} of {len(documents)} sampled vectors are not what the encoder "
        f"{encoder.identity.name!r} gives for their passages, the first at "
        f"{documents[int(wrong.argmax())].source}. {remedy} Nothing was stored; --no-verify skips "
        "this check."
    )


def _read_tsv(path: Path, encoding: str | None) -> Iterator[Row | Failure]:
    """Yield each row, quoted as in CSV, or why it is not one. A fault of the whole file raises."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as data:
            yield from _tsv_rows(path, stream := TextStream(data, encoding, "strict"))
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path}: The gzip data is cut short or damaged. Copy it again.") from None
    except UnicodeError:
        raise InputError(f"{path}: {wrong_encoding(stream.codec)}") from None
    except OSError as error:
        raise InputError(str(unreadable(path, error))) from None


def _tsv_rows(path: Path, stream: TextStream) -> Iterator[Row | Failure]:
    header: list[str] = []
    for source, cells in _tsv_records(path, stream.text(newline="")):
        if not header:
            header = _tsv_header(source, cells, stream.codec)
        elif cells is None:
            yield Failure(
                source,
                f"A quote is not closed, or a field has over {csv.field_size_limit():,} "
                'characters. Put a field that starts with " in quotes, and double those inside.',
            )
        elif len(cells) != len(header):
            yield Failure(
                source,
                f"The row has {len(cells)} fields and the header {len(header)}. "
                "Put a field that holds a tab or a line break in quotes.",
            )
        else:
            pairs = zip(header, cells, strict=True)
            fields = {name: cell for name, cell in pairs if name or cell}
            yield Row(source, fields, guess=stream.guess, codec=stream.codec)


def _tsv_records(path: Path, file: IO[str]) -> Iterator[tuple[str, list[str] | None]]:
    """The fields of each record that is not blank, or None if they cannot be told apart."""
    lines = (line if n else line.removeprefix("\ufeff") for n, line in enumerate(file))
    reader = csv.reader(lines, delimiter="\t", strict=True)
    while True:
        source = f"{path}:{reader.line_num + 1}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            yield source, None
            continue
        if any(map(str.strip, cells)):
            yield source, cells


def _tsv_header(source: str, cells: list[str] | None, encoding: str) -> list[str]:
    names = [cell.strip() for cell in cells or ()]
    folded = [name.lower() for name in names if name]
    if "\0" in "".join(names):
        raise InputError(f"{source}: {wrong_encoding(encoding)}")
    if not {"id", "text"} <= set(folded) or len(set(folded)) < len(folded):
        raise InputError(
            f"{source}: The first line must name the columns, each once and with tabs between "
            "them: id, text and, if there is one, title."
        )
    return names
