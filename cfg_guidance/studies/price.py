"""What guidance costs: saturation, diversity within a class, and nearness to the training images."""

import math

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cfg_guidance.data.cache import Dataset
from cfg_guidance.errors import UserError
from cfg_guidance.reporting.grids import tile
from cfg_guidance.runtime.console import counted, progress
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.store.studies import Grid, Sheet, SheetEntry, StudyResult
from cfg_guidance.studies.studied_model import StudiedModel, mean_of, percent_of

REAL = "Real"
QUERIES, ROWS_AT_ONCE, NAMED_CLASSES, SHOWN_PAIRS = 500, 2048, 5, 8


def lacks(studied: StudiedModel) -> None:
    return None


def inputs(studied: StudiedModel) -> object:
    if studied.count < 2 * studied.classes:
        raise UserError(f"study=price needs two samples of each class. Add num_samples={2 * studied.classes} or more")
    return [job.identity() for job in studied.jobs], studied.load.extractor().summary.digest, studied.at_most(QUERIES)


def measure(studied: StudiedModel) -> tuple[StudyResult, Image.Image | None]:
    extractor, labels, ws, dataset = studied.load.extractor(), studied.labels, studied.ws, studied.dataset
    sets = dict[float | str, Tensor](studied.samples(studied.count).items())
    sets |= {REAL: studied.typical_images(studied.count)} if dataset else {}
    spreads = {
        name: spread_within_classes(extractor.tally([pixels])["pooled"].view(len(labels), -1), labels)
        for name, pixels in sets.items()
    }
    whole, of = (spreads[REAL], "real") if dataset else (spreads[ws[0]], f"w = {spell(ws[0])}")
    by_w: list[list[SheetEntry]] = [
        [name, *map(mean_of, saturation(pixels).values()), mean_of(100 * spreads[name] / whole.mean())]
        for name, pixels in sets.items()
    ]
    header = ["w", *saturation(sets[ws[0]]), f"Diversity, % of {of}"]
    sheets = [Sheet(title="Saturation and diversity", header=header, rows=by_w, plot="apart")]
    if studied.definition.classes:
        column = f"at w = {spell(ws[-1])}, % of that at w = {spell(ws[0])}"
        sheets.append(_losers(spreads[ws[0]], spreads[ws[-1]], studied, column))
    notes = [
        f"{studied.count:,} samples for each w ({studied.protocol}){', and as many training images' * bool(dataset)}.",
        f"Clipped is 0 or 255. Diversity is the variance within a class, in the features of {extractor.summary.name}.",
    ]
    if not dataset:
        notes.append("To compare with the training images, and to find the nearest of them, add data.path=.")
        return StudyResult(title="The price", sheets=sheets, notes=notes), None
    mirrored = not studied.recipe or studied.recipe.train.flip
    copies, grid, picture = _copying(studied, dataset, sets, mirrored=mirrored)
    notes.append(
        "Distance is the root mean square over pixels, in 8-bit levels, to the nearest of all the training images"
        f"{' or their mirror images' * mirrored}. Very near is nearer than 95% of real "
        "images are to another. Smooth samples are near without being copies, so look at the closest pairs."
    )
    return StudyResult(title="The price", sheets=[*sheets, copies], notes=notes, grid=grid), picture


def saturation(pixels: Tensor) -> dict[str, Tensor]:
    """For each image. Colour is HSV's saturation."""
    clipped = ((pixels == 0) | (pixels == 255)).flatten(1).float().mean(dim=1)
    found = {"Clipped, %": 100 * clipped, "Contrast, levels": pixels.flatten(1).float().std(dim=1)}
    if pixels.shape[1] == 3:
        most, least = pixels.amax(dim=1).float(), pixels.amin(dim=1).float()
        found["Colour, %"] = 100 * ((most - least) / most.clamp(min=1)).flatten(1).mean(dim=1)
    return found


def spread_within_classes(features: Tensor, labels: Tensor) -> Tensor:
    """For each image, its share of its class's unbiased variance."""
    counts, features = labels.bincount(), features.double()
    means = features.new_zeros(len(counts), features.shape[1]).index_add(0, labels, features) / counts[:, None]
    return (features - means[labels]).square().sum(dim=1) * (counts / (counts - 1))[labels]


def nearest(queries: Tensor, dataset: Dataset, own: Tensor, *, mirrored: bool) -> tuple[Tensor, Tensor]:
    """For each query, its distance to the nearest image, and that image's number. `own` has a number to pass over."""
    views = [each.flatten(1).float() - 128 for each in [queries, *[queries.flip(-1)] * mirrored]]
    best, found = views[0].new_full((len(queries),), math.inf), torch.zeros_like(own)
    parts = np.array_split(dataset.rows.argsort(), math.ceil(len(dataset.rows) / ROWS_AT_ONCE))  # In the disk's order.
    with progress("Nearest images", len(parts), "batch") as bar:
        for rows in counted(parts, bar):
            images, numbers = (torch.from_numpy(each).to(queries.device) for each in (dataset.images(rows), rows))
            for view in views:
                distances = torch.cdist(view, images.flatten(1).float() - 128)
                closest, which = distances.masked_fill_(own[:, None] == numbers, math.inf).min(dim=1)
                best, found = torch.minimum(closest, best), torch.where(closest < best, numbers[which], found)
    return best.cpu() / math.sqrt(queries[0].numel()), found.cpu()


def _copying(
    studied: StudiedModel, dataset: Dataset, sets: dict[float | str, Tensor], *, mirrored: bool
) -> tuple[Sheet, Grid, Image.Image]:
    count, device = studied.at_most(QUERIES), studied.hardware.device
    real = studied.real_rows(dataset, studied.count)
    queries = torch.cat([pixels[:count] for pixels in sets.values()]).to(device)
    own = torch.cat([torch.full((len(queries) - count,), -1), torch.from_numpy(real[:count])]).to(device)
    found = nearest(queries, dataset, own, mirrored=mirrored)
    distances, numbers = (each.view(len(sets), count) for each in found)
    near = distances < distances[-1].quantile(0.05)
    rows: list[list[SheetEntry]] = [
        [name, mean_of(each), float(each.min()), percent_of(is_near)]
        for name, each, is_near in zip(sets, distances, near, strict=True)
    ]
    strips, labels, shown = [], [], min(SHOWN_PAIRS, count)
    for i, w in enumerate(studied.ws):
        closest = distances[i].argsort()[:shown]
        strips += [sets[w][closest].numpy(), dataset.images(numbers[i][closest].numpy())]
        labels += [f"w = {spell(w)}", "its nearest"]
    return (
        Sheet(title="Nearest training images", header=["w", "Mean distance", "Least", "Very near, %"], rows=rows),
        Grid(title="The samples that are nearest to a training image", rows=labels, columns=[""] * shown),
        tile(np.concatenate(strips), shown),
    )


def _losers(before: Tensor, after: Tensor, studied: StudiedModel, column: str) -> Sheet:
    kept = {}
    for number in range(studied.classes):
        a, b = before[studied.labels == number], after[studied.labels == number]
        ratio = float(b.mean() / a.mean().clamp(min=1e-30))
        kept[number] = (100 * ratio, 100 * mean_of((b - ratio * a) / a.mean().clamp(min=1e-30))[1])
    # By the top of the interval, or of many small classes it would name the noisiest.
    worst = sorted(kept, key=lambda number: sum(kept[number]))[:NAMED_CLASSES]
    rows: list[list[SheetEntry]] = [[studied.model.names[number], kept[number]] for number in worst]
    return Sheet(title="The classes that lose most diversity", header=["Class", f"Diversity {column}"], rows=rows)
