"""The cells of an experiment's folder, and the same as rows. Nothing that a record names is imported."""

from collections import Counter
from pathlib import Path
from typing import Any

from cfg_guidance.runtime.spelling import flatten
from cfg_guidance.store.cells import PLAIN, Cell, MetricRecord
from cfg_guidance.store.folders import Run, content_key, current_code
from cfg_guidance.store.records import FIRST_VERSION, CheckpointRecord, ComponentRecord

LEADING_COLUMNS = ["p_uncond", "T", "w", "fid", "is", "extractor", "num_samples", "sampler", "guidance", "nfe"]


def read_results(folder: Path) -> tuple[dict[Path, Cell], dict[float, CheckpointRecord]]:
    """Each cell with its further metrics, marked if its code has since changed, and each run's newest checkpoint."""
    cells = {path: cell for run in Run.scored_in(folder) for path, cell in run.cells().items()}
    code: dict[str, str] = {}
    for cell in sorted(cells.values(), key=lambda cell: cell.finished):  # For cells that were copied here.
        code |= cell.codes()
    code |= current_code(folder)
    more = {path: list(map(MetricRecord.read, sorted(path.with_suffix("").glob("[!.]*.json")))) for path in cells}
    metrics = [record.metric for records in more.values() for record in records]
    rules = [cell.sampling.guidance for cell in cells.values()]
    rule_labels, metric_labels = _labels(rules, taken=[PLAIN]), _labels(metrics, taken=["FID", "IS"])
    settings = {(each.name, each.label) for each in metrics}
    for path, cell in cells.items():
        older = ", ".join(f"{part} {own[:9]}" for part, own in cell.codes().items() if own != code[part])
        label = rule_labels[_identity(cell.sampling.guidance)]
        sampling, scores = cell.sampling.model_copy(update={"older_code": older, "rule_label": label}), {}
        for record in more[path]:
            metric = record.metric
            is_older = code.setdefault(f"metrics {metric.name}", metric.code) != metric.code
            mark = f" (older code {metric.code[:9]})" * is_older
            is_alone = sum(name == metric.name for name, _ in settings) == 1
            column = metric.name if is_alone else metric.model_copy(update={"title": None}).label
            scores[column + mark] = record.model_copy(update={"heading": metric_labels[_identity(metric)] + mark})
        cells[path] = cell.model_copy(update={"sampling": sampling, "more_scores": scores})
    return cells, {run.p_uncond: newest for run in Run.all_in(folder) if (newest := run.newest_record())}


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


def rows_of(cells: dict[Path, Cell], current: dict[float, CheckpointRecord]) -> list[dict[str, Any]]:
    """One for each cell, at full precision, with its whole protocol. All have the same columns."""
    rows = [
        dict.fromkeys(LEADING_COLUMNS)
        | cell.scores.columns()
        | {"nfe": cell.nfe, "cost": cell.cost, "method": cell.sampling.method}
        # The metric has the better claim to the name.
        | {"sampling.precision" if key == "precision" else key: value for key, value in cell.protocol().items()}
        | {"data.source": cell.trained and cell.trained.data.source, "weights.digest": cell.weights_digest}
        | {"superseded": bool(cell.sampling.older_code or cell.superseded_by(current))}
        | {"experiment": cell.experiment, "device": cell.device, "seconds": cell.seconds}
        | cell.provenance()
        for cell in cells.values()
    ]
    rows = [with_more_scores(row, cell.more_scores) for row, cell in zip(rows, cells.values(), strict=True)]
    rows.sort(
        key=lambda row: [row[key] or 0 for key in ("p_uncond", "T", "w", "seed", "train.steps")] + [row["method"]]
    )
    columns = dict.fromkeys(key for row in rows for key in row)
    return [columns | row for row in rows]
