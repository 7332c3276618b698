"""Made-up texts, in the layouts in which labelling tools export them."""

import json

TEXTS, LABELS = ['Très "bien", [merci]', "Late\nagain", "Fine"], ["good", "bad", "good"]


def annotation(choice, question="label", was_cancelled=False):
    result = {"value": {"choices": [choice]}, "from_name": question, "to_name": "text", "type": "choices"}
    return {"id": 7, "completed_by": 1, "result": [result], "was_cancelled": was_cancelled, "lead_time": 1.50}


def task(id, text, *annotations):
    return {"id": id, "annotations": list(annotations), "predictions": [], "data": {"text": text}, "meta": {}}


def _short(id, text, label):
    times = dict.fromkeys(("created_at", "updated_at"), "2024-01-31T10:00:00.000000Z")
    return {
        "text": text,
        "id": id,
        "label": label,
        "annotator": 1,
        "annotation_id": id,
        **times,
        "lead_time": 2.5,
    }


def _doccano(id, text, label):
    return {"id": id, "text": text, "label": [label], "Comments": []}


def _writer(row, as_lines=False, **settings):
    def write(texts, labels, ids=range(10, 99)):
        rows = [row(*cells) for cells in zip(ids, texts, labels, strict=False)]
        return "".join(f"{json.dumps(row)}\n" for row in rows) if as_lines else json.dumps(rows, **settings)

    return write


WRITERS = {
    "plain.json": _writer(
        lambda _, text, label: {"text": text, "label": label}, indent=2, ensure_ascii=False
    ),
    "plain-lines.json": _writer(lambda _, text, label: {"text": text, "label": label}, as_lines=True),
    "doccano.jsonl": _writer(_doccano, as_lines=True),
    "doccano.json": _writer(_doccano, separators=(",", ":")),
    "studio.json": _writer(lambda id, text, label: task(id, text, annotation(label), annotation(label))),
    "studio-short.json": _writer(_short, indent=2),
}
