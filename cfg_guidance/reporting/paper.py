"""The paper's own figures, and how a protocol departs from the paper's."""

import csv
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple, cast

from omegaconf import OmegaConf

from cfg_guidance.reporting.panels import Panel
from cfg_guidance.runtime.spelling import flatten, spell
from cfg_guidance.store.cells import PLAIN, Cell
from cfg_guidance.store.classes import IMAGENET_CLASSES
from cfg_guidance.store.records import PAPERS_RECIPE, LoneModel, Recipe

CONFIGS = files("cfg_guidance.cfg")
EXPERIMENTS = {1: "imagenet64", 2: "imagenet128"}
COLUMNS = {1: "p_uncond", 2: "T"}
PAPERS_PARTS = {"model": "unet", "objective": "epsilon", "optimizer": "adam"}
TABLE_2_T = [128, 256, 1024]
IMAGENET_IMAGES = 1_281_167


class Printed(NamedTuple):
    fid: float | None
    inception_score: float | None


class Paper(NamedTuple):
    baselines: dict[str, Printed]
    cells: dict[tuple[float, float], Printed]
    """By (w, the value of the table's column)."""


def paper_beside(panel: Panel) -> Paper | None:
    """The paper's table that the panel stands for, if there is one with the panel's columns."""
    number = panel.first.paper_table
    if number is None or COLUMNS[number] != panel.layout.columns:
        return None
    paper = Paper({}, {})
    for row in csv.DictReader((CONFIGS / "paper_tables.csv").read_text().splitlines()):
        if int(row["table"]) == number:
            scores = Printed(*(float(row[key]) if row[key] else None for key in ("fid", "is")))
            if row["model"] == "CFG":
                paper.cells[float(row["w"]), float(row[COLUMNS[number]])] = scores
            else:
                paper.baselines[row["model"]] = scores
    return paper


def departures(cell: Cell, number: int) -> list[str]:
    """Each way in which the cell's protocol is not that of the paper's table."""
    recipe = cast(Recipe, cell.recipe)  # A lone model stands for no table of the paper's.
    data, ours, found = recipe.data, cell.protocol(), []
    if (data.images, data.classes) != (IMAGENET_IMAGES, IMAGENET_CLASSES):
        found.append(
            f"data: {data.describe()}, not ImageNet's {IMAGENET_IMAGES:,} images in {IMAGENET_CLASSES:,} classes"
        )
    if data.resizing != data.resize:
        found.append(f"data: resized before it came here ({data.resizing}), not centre-cropped and area-resized")
    if cell.reference.digest != data.digest:
        found.append(f"reference: {cell.reference.description}, not the training data")
    found += other_training(cell.recipe)
    found += [f"{part}, not the paper's" for part in other_parts(recipe)]
    found += ["clip=false, not true"] * (not cell.sampling.clip)
    if cell.sampling.method != PLAIN:
        found.append(f"{cell.sampling.method}, not the paper's rule alone")
    for key, value in settings_in(f"experiment/{EXPERIMENTS[number]}").items():
        if ours.get(key, value) != value and key != "guidance" and not (key == "v" and ours[key] is None):
            found.append(f"{key}={spell(ours[key])}, not {spell(value)}")
    if number == 2 and cell.sampling.T not in TABLE_2_T:
        found.append(f"T={cell.sampling.T}, not one of {spell(TABLE_2_T)}")
    if not cell.extractor.standard:
        found.append(f"extractor: {cell.extractor.name}, not the 2015 Inception network")
    return found


def other_parts(recipe: Recipe) -> list[str]:
    """The components that a model was trained with, where they are not the paper's."""
    parts = {group: getattr(recipe, group) for group in PAPERS_PARTS}
    return [f"{group}={part.label}" for group, part in parts.items() if part.name != PAPERS_PARTS[group]]


def other_training(recipe: Recipe | LoneModel) -> list[str]:
    """The departures that are listed under any table, whatever its data."""
    found = [f"a warm start from {recipe.init.name}, not training from scratch"] if recipe.init else []
    if isinstance(recipe, Recipe) and recipe.name != PAPERS_RECIPE:
        found.append(f"recipe={recipe.name}, not Algorithm 1 with Adam")
    return found


@cache
def settings_in(config: str) -> dict[str, Any]:
    """What one of our config files says, or nothing if it is not one of ours."""
    if not (file := CONFIGS / f"{config}.yaml").is_file():
        return {}
    return flatten(OmegaConf.to_container(OmegaConf.create(file.read_text())))  # type: ignore[arg-type]
