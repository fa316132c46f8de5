"""What stands under a table: the protocol, and all that limits what its numbers mean."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from cfg_guidance.reporting.estimates import Estimate
from cfg_guidance.reporting.metrics import Metric
from cfg_guidance.reporting.panels import Panel
from cfg_guidance.reporting.paper import departures, other_parts, other_training, paper_beside
from cfg_guidance.reporting.phrases import listed
from cfg_guidance.reporting.published import published_beside, published_notes
from cfg_guidance.reporting.variants import as_typed, folder_of, is_training_key, varying
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.store.cells import Cell, ExtractorSummary, ReferenceSummary, Scores

TIED = "†"
COST_NOTE = (
    "Cost is the operations behind one image, in passes of the model. A classifier's gradient counts as two passes "
    "of the classifier."
)
SAMPLING_NOISE_NOTE = "± is a 95% interval for sampling noise. It does not cover the noise of training."
MOST_NAMED = 4


def score_notes(scores: Scores, extractor: ExtractorSummary, reference: ReferenceSummary) -> list[str]:
    """For one set of scores."""
    notes = scoring_notes(scores, extractor, reference)
    return notes if scores.no_margin_because else [*notes, SAMPLING_NOISE_NOTE]


def floor_of(fid: float) -> str:
    return f"{fid:.2f}" if fid >= 0.1 else f"{fid:.2g}"


def scoring_notes(scores: Scores, extractor: ExtractorSummary, reference: ReferenceSummary) -> list[str]:
    floor = "It has too few images to show what real ones score at this N."
    if scores.fid_floor is not None:
        floor = f"Real images score FID {floor_of(scores.fid_floor)} at this N."
    notes = [f"The reference is {reference.description}. {floor}"]
    if scores.no_margin_because:
        notes.append(f"There are no intervals, since N is too small for honest ones: {scores.no_margin_because}.")
    if scores.no_inception_score_because:
        notes.append(f"There is no IS, since {scores.no_inception_score_because}.")
    if not extractor.standard:
        notes.append("These scores are not the standard Inception network's, and do not compare with published FIDs.")
    return notes


def recipe_notes(reference: ReferenceSummary, recipe: str) -> list[str]:
    """`recipe` is that of the images behind the samples."""
    if reference.recipe == recipe:
        return []
    return [f"Departure: the reference's resize recipe is {reference.recipe}, the data's {recipe}."]


def reading_notes(columns: Sequence[tuple[Metric, Sequence[Estimate | None]]]) -> list[str]:
    """What the marks in these columns mean, and which noise their intervals cover."""
    estimates = [each for _, column in columns for each in column if each]
    seeds = {each.training_seeds for each in estimates}
    is_repeated, notes = any(len(each) > 1 for each in seeds), []
    if is_repeated and len(seeds) == 1:
        (shared,) = seeds
        notes.append(f"Each value is the mean over {len(shared)} training seeds, and sd is their standard deviation.")
    elif len(seeds) > 1:
        mean = " A value is the mean over its own, and sd is their standard deviation." if is_repeated else ""
        notes.append(f"The values are not all from the same training seeds, so a column says which each has.{mean}")
    if any(each.trainings == 1 and each.spread is not None for each in estimates):
        notes.append("A value from one training that has an sd is the mean over its sampling seeds, and sd is theirs.")

    with_margin = {each.trainings > 1 for each in estimates if each.margin is not None}
    if with_margin == {False}:
        notes.append(SAMPLING_NOISE_NOTE)
    elif with_margin:
        single = " For a value from one training, it covers sampling noise alone." if False in with_margin else ""
        notes.append(f"± is a 95% interval for the noise of both sampling and training.{single}")

    ranked = [(best, column) for metric, column in columns if (best := metric.best_of(filter(None, column)))]
    if any(best.margin is not None for best, _ in ranked):
        notes.append(
            f"Bold is the best of its column, and {TIED} is tied with it. A tie is judged by comparing the two on "
            "the same noise, so values whose ± overlap may still differ."
        )
    elif ranked:
        notes.append("Bold is the best of its column.")
    is_lost = (each and each is not best and each.tied_with(best) is None for best, own in ranked for each in own)
    if any(is_lost):
        notes.append("Some ties cannot be judged, since a cell's .npz file is missing or damaged.")
    return notes


def sampling_note(cells: Collection[Cell], fixed: str) -> str:
    """`fixed` are further keys that the cells share."""
    sampling, seeds = next(iter(cells)).sampling, sorted({cell.sampling.seed for cell in cells})
    details = [f"v={spell(sampling.v)}" if sampling.v is not None else "", fixed]
    noun = "seeds" if len(seeds) > 1 else "seed"
    details += ["" if sampling.clip else "no clipping", sampling.precision]
    return (
        f"Each cell has N={sampling.num_samples:,} samples from the {sampling.sampler_label} sampler "
        f"({', '.join(filter(None, details))}), with sampling {noun} {listed(list(map(str, seeds)))}."
    )


def panel_notes(panel: Panel) -> list[str]:
    cell, firsts = panel.first, [each.first for each in panel.series()]
    sampling = cell.sampling
    has_one_T = len({each.sampling.T for each in firsts}) == 1
    notes = _model_notes(panel, firsts)
    notes.append(sampling_note(panel.cells.values(), f"T={sampling.T}" if has_one_T else ""))
    if sampling.vae:
        notes.append(f"Latents are decoded by {sampling.vae.name}.")
    notes += scoring_notes(cell.scores, cell.extractor, cell.reference)
    if any(each.sampling.older_code for each in firsts):
        notes.append("Rows marked (older code) are from code that has since been changed.")
    if sampling.class_shares == "data":
        notes.append("Each class is sampled as often as it is in the training data.")
    elif cell.uneven_data:
        notes.append("Every class is sampled equally often, though the data's are unequal. FID counts that difference.")
    if copies := sum(len(cells.copies) for cells in panel.places.values()):
        notes.append(f"Copies of one measurement count once, so {copies:,} of the cells in table.csv are left out.")
    if cell.trained:
        notes += recipe_notes(cell.reference, cell.trained.data.resizing)
    return notes + _superseded_notes(panel) + _departure_notes(panel, firsts)


def folder_notes(panels: list[Panel], names: list[str]) -> list[str]:
    """For each of the compared folders that the main table lacks, why it does."""
    main, notes = panels[0], []
    folders = [
        {folder_of(path).name for cells in panel.places.values() for path in [*cells, *cells.copies]}
        for panel in panels
    ]
    for name in (name for name in names if name not in folders[0]):
        other = next((panel for panel, own in zip(panels, folders, strict=True) if name in own), None)
        if not other:
            notes.append(f"{name} is not in this table, since it has no sweep with the rows that were chosen.")
            continue
        ours, theirs = main.first.footing(), other.first.footing()
        keys = [key for key in varying([ours, theirs]) if not is_training_key(key) and key != main.layout.columns]
        keys = [key for key in keys if key not in ("model_code", "extractor.digest")][:MOST_NAMED]
        if other.superseded or not keys:
            reason = "its scores are not of the same kind of weights: those of each run's newest checkpoint"
        elif bool(main.first.trained) != bool(other.first.trained):
            reason = "only one of the two is a model that was trained here"
        else:
            reason = f"it has {as_typed(theirs, keys)}, where this table has {as_typed(ours, keys)}"
        if main.first.yardstick != other.first.yardstick:
            reason += ". Scores compare only if they have the same extractor, reference and N"
        notes.append(f"{name} has a table of its own, since {reason}.")
    return notes


def _model_notes(panel: Panel, firsts: list[Cell]) -> list[str]:
    if not (recipe := panel.first.trained):
        return [f"The model is {panel.first.recipe.label}, as it is in that file or folder."]
    recipes = [each.trained for each in firsts if each.trained]
    steps = {each.step for each in firsts}
    note = f"The {'model was' if len({each.weights_digest for each in panel.cells.values()}) == 1 else 'models were'}"
    note += f" trained on {recipe.data.describe()}"
    if len(steps) == 1:
        note += f" for {panel.first.step:,} steps"
    shared = [f"batches of {recipe.train.batch_size:,}"] if len({own.train.batch_size for own in recipes}) == 1 else []
    if len({own.p_uncond for own in recipes}) == 1:
        shared.append(f"p_uncond={spell(recipe.p_uncond)}")
    notes = [f"{note}, with {listed(shared)}." if shared else f"{note}."]
    parts = [other_parts(own) for own in recipes]
    if common := [part for part in parts[0] if all(part in own for own in parts)]:
        notes.append(f"Training used {'; '.join(common)}.")
    if len(steps) > 1:
        notes.append("The runs were trained for different numbers of steps. Only those of equal steps are averaged.")
    return notes


def _superseded_notes(panel: Panel) -> list[str]:
    runs = defaultdict(list)
    for run, newest in panel.superseded.items():
        since = f"since been trained to step {newest.step:,}"
        runs[since if newest.step > panel.first.step else f"other weights now, at step {newest.step:,}"].append(run)
    return [
        f"The run {own[0].label} has {change}." if len(own) == 1 else f"{len(own):,} of these runs have {change}."
        for change, own in runs.items()
    ]


def _departure_notes(panel: Panel, firsts: list[Cell]) -> list[str]:
    notes, number = [], panel.first.paper_table
    if paper_beside(panel):
        notes.append(f"The paper's figures and baselines are from its Table {number}, not measured here.")
    if published := published_beside(panel):
        notes += published_notes(panel, published)
    if number:
        found = dict.fromkeys(departure for each in firsts for departure in departures(each, number))
    else:
        found = dict.fromkeys(departure for each in firsts for departure in other_training(each.recipe))
    notes += [f"Departure from the paper: {each}." for each in found]
    return notes if found or not number else [*notes, "There is no departure from the paper's protocol."]
