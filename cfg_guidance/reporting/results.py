"""The cells of an experiment's folder, and the same as rows. Nothing that a record names is imported."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from cfg_guidance.runtime.spelling import flatten
from cfg_guidance.store.cells import PLAIN, Cell, MetricRecord
from cfg_guidance.store.folders import Run, content_key, current_code
from cfg_guidance.store.records import FIRST_VERSION, CheckpointRecord, ComponentRecord

LEADING_COLUMNS = ["p_uncond", "T", "w", "fid", "is", "extractor", "num_samples", "sampler", "guidance", "nfe"]


def read_results(*folders: Path) -> tuple[dict[Path, Cell], dict[Run, CheckpointRecord]]:
    """Each cell with its further metrics, marked if its code has since changed, and each run's newest checkpoint."""
    cells: dict[Path, Cell] = {}
    older: dict[Path, str] = {}
    code: dict[str, str] = {}
    for folder in folders:
        own = {path: cell for run in Run.scored_in(folder) for path, cell in run.cells().items()}
        code |= (newest := _newest_code(folder, own))
        for path, cell in own.items():
            older[path] = ", ".join(f"{part} {was[:9]}" for part, was in cell.codes().items() if was != newest[part])
        cells |= own
    more = {path: _metric_records(path) for path in cells}
    metrics = [record.metric for records in more.values() for record in records]
    rule_labels = _rule_labels(cells, older)
    metric_labels = _labels(metrics, taken=["FID", "IS"])
    settings = Counter(name for name, _ in {(each.name, each.label) for each in metrics})
    for path, cell in cells.items():
        sampling = cell.sampling.model_copy(update={"older_code": older[path], "rule_label": rule_labels[path]})
        scores = {}
        for record in more[path]:
            metric = record.metric
            is_older = code.setdefault(f"metrics {metric.name}", metric.code) != metric.code
            mark = f" (older code {metric.code[:9]})" if is_older else ""
            column = metric.name if settings[metric.name] == 1 else metric.model_copy(update={"title": None}).label
            scores[column + mark] = record.model_copy(update={"heading": metric_labels[_identity(metric)] + mark})
        cells[path] = cell.model_copy(update={"sampling": sampling, "more_scores": scores})
    runs = [run for folder in folders for run in Run.all_in(folder)]
    return cells, {run: checkpoint for run in runs if (checkpoint := run.newest_record())}


def _newest_code(folder: Path, cells: dict[Path, Cell]) -> dict[str, str]:
    code: dict[str, str] = {}
    for cell in sorted(cells.values(), key=lambda cell: cell.finished):  # For cells that were copied here.
        code |= cell.codes()
    return code | current_code(folder)


def _metric_records(cell: Path) -> list[MetricRecord]:
    folder = cell.with_suffix("")
    return list(map(MetricRecord.read, sorted(folder.glob("[!.]*.json")))) if folder.is_dir() else []


def _rule_labels(cells: dict[Path, Cell], older: dict[Path, str]) -> dict[Path, str]:
    """Two folders may each have their own code under one rule's name. Those are two rules."""
    spelled = {path: cell.sampling.guidance.model_dump_json() for path, cell in cells.items()}
    rules = {spelled[path]: cell.sampling.guidance for path, cell in cells.items()}
    labels = _labels(list(rules.values()), taken=[PLAIN])
    codes: dict[str, set[str]] = defaultdict(set)
    for path, cell in cells.items():
        if not older[path]:
            codes[cell.sampling.guidance.name].add(cell.sampling.guidance.code)
    named = {
        key: labels[_identity(rule)] + (f" [code {rule.code[:9]}]" if len(codes[rule.name]) > 1 else "")
        for key, rule in rules.items()
    }
    return {path: named[key] for path, key in spelled.items()}


def _identity(record: ComponentRecord) -> str:
    return content_key(record.model_copy(update={"code": FIRST_VERSION}).identity(""))


def _labels(records: list[ComponentRecord], taken: list[str]) -> dict[str, str]:
    """One for each name and setting. Rows with one label would be averaged, as if they were seeds."""
    distinct = {_identity(record): record for record in records}
    uses = Counter([*(record.label for record in distinct.values()), *taken])
    return {
        key: record.label
        if uses[record.label] == 1 or record.code.startswith("version")
        else f"{record.label} [{record.name} {key[:4]}]"
        for key, record in distinct.items()
    }


def with_more_scores(row: dict[str, Any], records: dict[str, MetricRecord]) -> dict[str, Any]:
    for name, record in records.items():
        column = f"metrics.{name}" if name in row else name
        row = (
            row
            | {column: record.value, f"{column}_margin": record.margin}
            | flatten(record.metric.parameters, f"{column}.")
        )
    return row


def rows_of(cells: dict[Path, Cell], current: dict[Run, CheckpointRecord]) -> list[dict[str, Any]]:
    """One for each cell, at full precision, with its whole protocol. All have the same columns."""
    rows = [_row(cell, run := Run.of_cell(path), current.get(run)) for path, cell in cells.items()]
    numbers = ("p_uncond", "T", "w", "seed", "train.steps")
    rows.sort(key=lambda row: [row[key] or 0 for key in numbers] + [row["method"], row["folder"], row["run"]])
    columns = dict.fromkeys(key for row in rows for key in row)
    return [columns | row for row in rows]


def _row(cell: Cell, run: Run, newest: CheckpointRecord | None) -> dict[str, Any]:
    has_other_weights = newest is not None and newest.weights_digest != cell.weights_digest
    row = (
        dict.fromkeys(LEADING_COLUMNS)
        | cell.scores.columns()
        | {"nfe": cell.nfe, "cost": cell.cost, "method": cell.sampling.method}
        # The metric has the better claim to the name.
        | {"sampling.precision" if key == "precision" else key: value for key, value in cell.protocol().items()}
        | {"data.source": cell.trained and cell.trained.data.source, "weights.digest": cell.weights_digest}
        | {"superseded": bool(cell.sampling.older_code) or has_other_weights}
        | {"experiment": cell.experiment, "device": cell.device, "seconds": cell.seconds}
        | cell.provenance()
        | {"folder": run.folder.parent.name, "run": run.folder.name}
    )
    return with_more_scores(row, cell.more_scores)
