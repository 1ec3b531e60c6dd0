"""True labels by sample id: the papers' perfect server."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from edge_agent.errors import ConfigError, SampleError
from edge_agent.formats.columns import MissingColumn
from edge_agent.formats.tables import Table, load_table, plain_name
from edge_agent.formats.wire import MAX_LABEL_CHARACTERS, Info, Reply
from edge_agent.model.images import IMAGE_SUFFIXES
from server_stub.backends.base import Backend, Query, each, listed_labels
from server_stub.config import ServerSettings

log = logging.getLogger(__name__)

LABEL_COLUMNS = ("label", "class", "category")
CLASS_NAME_COLUMNS = ("name", "class name", "label name", "class", "category")
ID_COLUMNS = ("id", "sample id", "image id", "file", "filename", "file name", "path", "image")

NumberedRows = list[tuple[int, list[str]]]
PathParts = tuple[str, ...]


class AnswersBackend(Backend):
    """Looks answers up by id: an image's path, a row's `id` column, or its number from 1."""

    workers = 1
    # A look-up takes less time than handing it to a thread.
    max_batch = 64

    def __init__(self, path: Path, settings: ServerSettings) -> None:
        table, rows = _read_table(path, settings.label_column)
        listed = listed_labels(settings)
        label_place = table.places[0]
        if not (settings.label_column or listed):
            label_place = _prefer_names(table, rows)
        labels = [_label(cells[label_place], listed, f"{path}, line {n}") for n, cells in rows]
        if not any(labels):
            raise ConfigError(f"{path} has no labels in its column {table.columns[label_place]}")

        id_place = table.find("id")
        ids = [
            (id_place is not None and cells[id_place]) or str(number)
            for number, (_, cells) in enumerate(rows, 1)
        ]
        self._of_row = _by_id(path, rows, ids, labels)
        file_place = _file_column(table, label_place, rows[0][1])
        self._of_file: dict[PathParts, str] = {}
        if file_place is not None:
            self._of_file = _by_id(path, rows, [cells[file_place] for _, cells in rows], labels)
        self._paths_by_name: dict[str, list[PathParts]] = defaultdict(list)
        for parts in self._of_file:
            self._paths_by_name[parts[-1]].append(parts)

        classes = list(dict.fromkeys(filter(None, [*listed, *labels])))
        _warn_of_near_twins(path, classes)
        self.info = Info(labels=classes)
        self.description = (
            f"answering from {path}: {sum(map(bool, labels)):,} labels "
            f"in its column {table.columns[label_place]}"
        )

    def answer(self, queries: Sequence[Query]) -> Sequence[Reply | SampleError]:
        return each(self._look_up, queries)

    def _look_up(self, query: Query) -> Reply:
        if not query.sample_id:
            raise SampleError("this server answers by sample id: send the X-Sample-Id header")
        parts = _parts(query.sample_id)
        if isinstance(query.payload, dict):
            label = self._of_row.get(parts)
        else:
            label = self._of_file.get(parts) or self._of_row.get(parts) or self._of_similar(parts)
        if label is None:
            raise SampleError(f"the table has no single answer for {query.sample_id:.200}")
        return Reply(label, confidence=1.0)

    def _of_similar(self, parts: PathParts) -> str | None:
        """The table's paths may start from another folder, or leave out the suffix."""
        for name in (parts[-1], parts[-1].rpartition(".")[0]):
            labels = {
                self._of_file[path]
                for path in self._paths_by_name.get(name, ())
                if all(a == b for a, b in zip(path[-2::-1], parts[-2::-1], strict=False))
            }
            if labels:
                return labels.pop() if len(labels) == 1 else None
        return None


def _read_table(path: Path, label_column: str | None) -> tuple[Table, NumberedRows]:
    refusals = []
    for name in [label_column] if label_column else LABEL_COLUMNS:
        try:
            table = load_table(path, [name], "answer table")
            return table, list(table)
        except MissingColumn as error:
            refusals.append(error)
    raise ConfigError(f"{refusals[0]}, and give the labels' column with --label-column")


def _prefer_names(table: Table, rows: NumberedRows) -> int:
    """Where the labels are class numbers and another column spells each one out, use that."""
    numbers = table.places[0]
    labelled = [cells for _, cells in rows if cells[numbers]]
    numbered = [cells for cells in labelled if plain_name(cells[numbers]).isdecimal()]
    if 2 * len(numbered) > len(labelled):
        for names in map(table.find, CLASS_NAME_COLUMNS):
            if names is not None:
                pairs = {(plain_name(cells[numbers]), cells[names]) for cells in numbered}
                one_name_each = len(pairs) == len(dict(pairs))
                # Not all need differ: ImageNet has two classes called `crane`.
                mostly_distinct = 2 * len({name for _, name in pairs if name}) > len(pairs)
                if one_name_each and mostly_distinct and not _is_image(numbered[0][names]):
                    return names
    return numbers


def _is_image(cell: str) -> bool:
    return Path(cell).suffix.lower() in IMAGE_SUFFIXES


def _warn_of_near_twins(path: Path, labels: Sequence[str]) -> None:
    """They may be meant: ImageNet's `Cardigan` is a dog, and its `cardigan` is not."""
    spellings: dict[str, str] = {}
    for label in labels:
        other = spellings.setdefault(unicodedata.normalize("NFKC", label).lower().strip("."), label)
        if other != label:
            log.warning(
                "%s has both %.60r and %.60r: they count as two classes", path, other, label
            )
            return


def _file_column(table: Table, label_place: int, first_row: Sequence[str]) -> int | None:
    """The column that names image files, whatever its heading."""
    places = [at for at, cell in enumerate(first_row) if _is_image(cell) and at != label_place]
    if len(places) == 1:
        return places[0]
    named = (table.find(name) for name in ID_COLUMNS)
    place = next((place for place in named if place not in (None, label_place)), None)
    if places and place is None:
        raise ConfigError(f"{table.name} has several columns of files: call the samples' one `id`")
    return place


def _label(cell: str, listed: Sequence[str], where: str) -> str:
    label = unicodedata.normalize("NFC", cell if cell in listed else plain_name(cell))
    if len(label) > MAX_LABEL_CHARACTERS:
        raise ConfigError(f"{where}: the label is over {MAX_LABEL_CHARACTERS} characters long")
    if listed and label.isdecimal() and label not in listed:
        if int(label) >= len(listed):
            raise ConfigError(f"{where}: no class {label}: --labels has 0 to {len(listed) - 1}")
        return listed[int(label)]
    return label


def _by_id(
    path: Path, rows: NumberedRows, ids: Sequence[str], labels: Sequence[str]
) -> dict[PathParts, str]:
    answers: dict[PathParts, str] = {}
    for (line_number, _), sample_id, label in zip(rows, ids, labels, strict=True):
        if sample_id and label and answers.setdefault(_parts(sample_id), label) != label:
            raise ConfigError(
                f"{path}, line {line_number}: {sample_id:.200} already has another label: "
                "remove one of the two rows"
            )
    return answers


def _parts(sample_id: str) -> PathParts:
    # A table made on Windows has backslashes, and macOS decomposes the accents in file names.
    path = unicodedata.normalize("NFC", plain_name(sample_id.strip())).replace("\\", "/")
    return tuple(part for part in path.split("/") if part not in ("", ".")) or (path,)
