"""What stands under a table: the protocol, and all that limits what its numbers mean."""

from cfg_guidance.reporting.panels import Panel
from cfg_guidance.reporting.paper import departures, other_parts, paper_beside, warm_start
from cfg_guidance.reporting.published import published_beside, published_notes
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.store.cells import ExtractorSummary, ReferenceSummary, Scores
from cfg_guidance.store.records import CheckpointRecord

TIED = "†"


def score_notes(scores: Scores, extractor: ExtractorSummary, reference: ReferenceSummary) -> list[str]:
    floor = "It has too few images to show what real ones score at this N."
    if scores.fid_floor is not None:
        floor = f"Real images score FID {scores.fid_floor:.2f} at this N."
    notes = [f"Reference: {reference.description}. {floor}"]
    if scores.no_margin_because:
        notes.append(f"No intervals, since N is too small for honest ones: {scores.no_margin_because}.")
    else:
        notes.append("± is a 95% interval for sampling noise, not for the noise of training.")
    if scores.no_inception_score_because:
        notes.append(f"No IS, since {scores.no_inception_score_because}.")
    if not extractor.standard:
        notes.append("These scores are not the standard Inception network's, and do not compare with published FIDs.")
    return notes


def recipe_notes(reference: ReferenceSummary, recipe: str) -> list[str]:
    """`recipe` is that of the images behind the samples."""
    differs = reference.recipe != recipe
    return [f"Departure: the reference's resize recipe is {reference.recipe}, the data's {recipe}."] * differs


def panel_notes(panel: Panel, superseded: dict[float, CheckpointRecord]) -> list[str]:
    """`superseded` has the newest checkpoint of each run that has moved on from these cells."""
    cell, cells = panel.first, panel.cells.values()
    sampling, recipe = cell.sampling, cell.trained
    fixed = "T" if panel.layout.columns == "p_uncond" else "p_uncond"
    column = f"{fixed}={spell(cell.protocol()[fixed])}, " if recipe else ""
    seeds = sorted({each.sampling.seed for each in cells})
    variance = "" if sampling.v is None else f" (v={spell(sampling.v)})"
    notes = [
        f"Trained on {recipe.data.describe()} for {cell.step:,} steps of {recipe.train.batch_size:,}."
        if recipe
        else f"The model is {cell.recipe.label}, as it is in that file or folder.",
        f"N={sampling.num_samples:,} samples a cell, {column}{sampling.sampler_label} sampler{variance}, "
        f"{'no clipping, ' * (not sampling.clip)}{sampling.precision}, seed {', '.join(map(str, seeds))}.",
        *([f"Latents are decoded by {sampling.vae.name}."] if sampling.vae else []),
        *score_notes(cell.scores, cell.extractor, cell.reference),
    ]
    if recipe and (parts := other_parts(recipe)):
        notes.append(f"Trained with {'; '.join(parts)}.")
    if any(each.sampling.older_code for each in cells):
        notes.append("Rows marked (older code) are from code that has since been changed.")
    if sampling.class_shares == "data":
        notes.append("Each class is sampled as often as it is in the training data.")
    elif cell.uneven_data:
        notes.append("Every class is sampled equally often, though the data's are unequal. FID counts that difference.")
    if not cell.scores.no_margin_because:
        notes.append(f"{TIED} is tied with the best: their difference, on shared noise, is within its 95% interval.")
        if lost := sorted({w for (_, w, _), estimate in panel.estimates("fid").items() if not estimate.residuals}):
            notes.append(f"Ties cannot be judged for w={spell(lost)}: a cell's .npz file is missing or damaged.")
    if len(seeds) > 1:
        notes.append("A cell with (sd) is the mean and standard deviation over its seeds; the others have one seed.")
    if (init := cell.recipe.init) and not cell.paper_table:
        notes.append(f"Departure from the paper: {warm_start(init)}.")
    notes += recipe_notes(cell.reference, recipe.data.resizing) if recipe else []
    for p_uncond, newest in sorted(superseded.items()):
        since = f"has since been trained to step {newest.step:,}"
        now = since if newest.step > cell.step else f"now has other weights, at step {newest.step:,}"
        notes.append(f"p_uncond={spell(p_uncond)} {now}.")
    if paper_beside(panel):
        notes.append(f"The paper's figures and baselines are from its Table {cell.paper_table}, not measured here.")
    if published := published_beside(panel):
        notes += published_notes(panel, published)
    if number := cell.paper_table:
        found = dict.fromkeys(departure for each in cells for departure in departures(each, number))
        notes += [f"Departure from the paper: {each}." for each in found] or ["No departure from the paper's protocol."]
    return notes
