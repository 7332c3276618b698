"""Rows as JSON objects, on lines or in an array, also as Label Studio and doccano export them."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from certify._core.limits import require_json_depth
from certify._core.options import option
from certify._core.wording import listed, loosely

from .columns import FileTable, Wanted, table_of_columns
from .headers import past_title
from .limits import require_cells
from .options import Options
from .text import TextFile

Place = tuple[int, int]
"""A place is where something starts and ends in a text."""
Keys = tuple[str | int, ...]
"""These keys and indices lead from a row to a value inside it."""

_DECODER = json.JSONDecoder()
_SPACE, _SEPARATORS = re.compile(r"\s*"), re.compile(r"[\s,:]*")
# Label Studio's short export has these, and perhaps "agreement", beside a task's own keys.
LABEL_STUDIO_NOTES = {"annotator", "annotation_id", "created_at", "updated_at", "lead_time"}


class JsonRows:
    """The objects of a file, with the place and the first line of each."""

    def __init__(self, file: TextFile, skipped: int) -> None:
        top = file.starts[min(skipped, len(file.starts) - 1)]
        require_json_depth(file.content[top:], file.source)
        self.text = text = file.content.decode()
        self.rows, self.places, self.lines = list[dict[str, Any]](), list[Place](), list[int]()
        seen, line = len(file.content[:top].decode()), skipped + 1
        at = _past(_SPACE, text, seen)
        self.is_array = text.startswith("[", at)
        at = _past(_SPACE, text, at + self.is_array)
        newline = "\n" if "\n" in text else "\r"
        while at < len(text) and not (self.is_array and text[at] == "]"):
            line, seen = line + text.count(newline, seen, at), at
            try:
                row, end = _DECODER.raw_decode(text, at)
            except ValueError as error:
                fault = f"{getattr(error, 'msg', error)}, in {text[at : at + 40].splitlines()[0]!r}"
                advice = "" if self.rows or text[at] == "{" else f"; {past_title(line)}"
                raise ValueError(
                    f"{file.source}, line {line}: this is not one JSON value ({fault}){advice}"
                ) from None
            if not isinstance(row, dict):
                raise ValueError(
                    f'{file.source}, line {line}: a row must be an object, such as {{"size": 5}}'
                )
            self.rows.append(row)
            self.places.append((at, end))
            self.lines.append(line)
            at = _past(_SPACE, text, end)
            at = _past(_SPACE, text, at + (self.is_array and text.startswith(",", at)))
        if self.is_array and text[at:].strip() != "]":
            fault = "text follows the array of rows" if text[at:] else "the array of rows is cut short"
            raise ValueError(f"{file.source}, line {line + text.count(newline, seen, at)}: {fault}")

    def label_places(self, row: int, name: str) -> list[Place]:
        """Find where a row's label is written: inside any list, and once for each annotation."""
        cells, ways, above = self.rows[row], list[Keys](), list[str]()
        if _is_task(cells):
            ways = [(*keys, 0) for question, keys, choices in _answers(cells) if question == name and choices]
            cells, above = cells["data"], ["data"]
        if not ways:
            key = next(key for key in cells if key.strip() == name)
            ways = [
                (*above, key, 0) if isinstance(cells[key], list) and len(cells[key]) == 1 else (*above, key)
            ]
        return [self._place_of(keys, self.places[row]) for keys in ways]

    def new_key_place(self, row: int) -> int:
        """Find where a further key of a row can stand: after its last value or, in a task, its data's."""
        start, end = self._place_of(("data",) if _is_task(self.rows[row]) else (), self.places[row])
        return start + len(self.text[start : end - 1].rstrip())

    def names(self) -> set[str]:
        return {key for row in self.rows for key in (row["data"] if _is_task(row) else row)}

    def _place_of(self, keys: Keys, place: Place) -> Place:
        for key in keys:
            members, end = [], place[0] + 1
            while self.text[start := _past(_SEPARATORS, self.text, end)] not in "]}":
                value, end = _DECODER.raw_decode(self.text, start)
                members.append((value, (start, end)))
            if isinstance(key, int):
                place = members[key][1]
            else:
                place = {name: at for (name, _), (_, at) in zip(members[::2], members[1::2], strict=True)}[
                    key
                ]
        return place


def read_json(file: TextFile, options: Options, wanted: Wanted) -> FileTable:
    """Read the objects as a table. pandas' own reader would round integers, and name no line."""
    import pandas

    found = JsonRows(file, options.skip_lines)
    rows, notes = found.rows, set[str]()
    if len(rows) == 1 and not found.is_array and _is_wrapper(rows[0]):
        raise ValueError(
            f"{file.source} holds one object, with the keys {listed(list(rows[0]))}; the rows must be an "
            'array of objects, as to_json(orient="records") writes, or one object on each line'
        )
    if is_export := bool(rows) and all(map(_is_task, rows)):
        rows, options = _label_studio_rows(rows, options, wanted, file.source)
    elif is_export := bool(rows) and found.is_array and any(set(row) >= LABEL_STUDIO_NOTES for row in rows):
        notes = {*LABEL_STUDIO_NOTES, "agreement"}
    elif is_export := bool(rows) and all(isinstance(row.get("Comments"), list) for row in rows):
        notes = {"Comments"}  # doccano
    names = dict.fromkeys(name for row in rows for name in row)
    require_cells(len(rows) * len(names), len(file.content), file.source)
    if is_export and not options.as_written:
        options = _without_notes(options, notes.intersection(names), "id" in names)
    columns = [(name, pandas.Series([row.get(name) for row in rows], dtype=object)) for name in names]
    columns = [(name, cells.where(cells.notna(), None)) for name, cells in columns]
    return table_of_columns(columns, options, wanted, file.source, found.lines)


def _is_wrapper(row: dict[str, Any]) -> bool:
    """Whether it holds the rows, as {"data": [{...}]} does, or the columns."""
    values = list(row.values())
    has_rows = any(
        isinstance(value, list) and value and isinstance(value[0], dict | list) for value in values
    )
    return not _is_task(row) and (has_rows or all(isinstance(value, dict | list) for value in values))


def _without_notes(options: Options, notes: set[str], has_id: bool) -> Options:
    """Ignore what a labelling tool notes about its own work, unless an option gives it a role."""
    named = {
        *options.labels_among(notes),
        options.id,
        options.group,
        options.annotator,
        *options.ignore,
        *options.categories,
    }
    spare = (notes | {"id"} if has_id else notes) - named
    id = "id" if options.id is None and "id" in spare else options.id
    return replace(options, id=id, ignore=(*options.ignore, *sorted(spare - {id})))


def _is_task(row: dict[str, Any]) -> bool:
    """Whether it is in Label Studio's full export."""
    return isinstance(row.get("data"), dict) and isinstance(row.get("annotations"), list)


def _answers(task: dict[str, Any]) -> Iterator[tuple[str, Keys, list[Any]]]:
    """Yield each question that an annotation answers with choices, the keys to those, and the choices."""
    for at, annotation in enumerate(task["annotations"]):
        match annotation:
            case {"was_cancelled": True}:
                continue
            case {"result": list(results)}:
                for index, result in enumerate(results):
                    match result:
                        case {"from_name": str(question), "value": {"choices": list(choices)}}:
                            keys = "annotations", at, "result", index, "value", "choices"
                            yield question.strip(), keys, choices


def _label_studio_rows(
    tasks: list[dict[str, Any]], options: Options, wanted: Wanted, source: str
) -> tuple[list[dict[str, Any]], Options]:
    """Make a row for each task, with its id, its data, and all that was chosen for each question."""
    rows, questions = [], dict[str, None]()
    for task in tasks:
        chosen: dict[str, list[Any]] = {}
        for question, _, choices in _answers(task):
            chosen.setdefault(question, []).extend(choices)
        questions |= dict.fromkeys(chosen)
        rows.append(({"id": task["id"]} if "id" in task else {}) | task["data"] | chosen)
    if not wanted.labels:
        return rows, options
    if options.label is None and len(questions) != 1:
        found = f"choices for {listed(list(questions))}" if questions else "no choices, so no classes"
        raise ValueError(
            f"the annotations in {source} have {found}; say what holds the labels, as in "
            f"{option('label', next(iter(questions), 'NAME'))}"
        )
    labels = options.labels_among(questions) or (next(iter(questions)),)
    others = [name for name in questions if loosely(name) not in map(loosely, labels)]
    if len(labels) == 1 and (asked := [name for name in questions if name not in others]):
        answers = [_by_annotator(task, asked[0]) for task in tasks]
        if any(len(own) > 1 for own in answers):
            rows = [
                {key: row[key] for key in row if key != asked[0]} | own
                for row, own in zip(rows, answers, strict=True)
            ]
            labels = tuple(sorted({name for own in answers for name in own}))
    return rows, replace(options, label=labels, ignore=(*options.ignore, *others))


def _by_annotator(task: dict[str, Any], question: str) -> dict[str, list[Any]]:
    """Return what each annotator chose for a question, under a name for the annotator's column."""
    chosen: dict[str, list[Any]] = {}
    for asked, keys, choices in _answers(task):
        if asked == question:
            who = task["annotations"][keys[1]].get("completed_by")
            name = who.get("email", who.get("id")) if isinstance(who, dict) else who
            chosen.setdefault(f"annotator {name}".strip(), []).extend(choices)
    return chosen


def _past(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at
