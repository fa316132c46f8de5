"""The three sentences that open a report, and the meaning of its words, for a reader who knows none of our keys."""

from typing import NamedTuple

from cfg_guidance.reporting.contents import Contents
from cfg_guidance.reporting.estimates import Estimate
from cfg_guidance.reporting.figures.gallery import folder_names
from cfg_guidance.reporting.figures.scores import least_fid
from cfg_guidance.reporting.metrics import PAPERS_METRICS, Metric
from cfg_guidance.reporting.notes import floor_of
from cfg_guidance.reporting.panels import Panel, Series
from cfg_guidance.reporting.phrases import listed
from cfg_guidance.reporting.table import show_value
from cfg_guidance.reporting.variants import is_training_key, varying
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.runtime.wording import count_of
from cfg_guidance.store.cells import PLAIN
from cfg_guidance.store.folders import Run

FID, IS = PAPERS_METRICS
MOST_NAMED = 4
PLAIN_NAMES = {
    "p_uncond": "how often the class was hidden in training (p_uncond)",
    "train.seed": "their random seed",
    "train.learning_rate": "learning rate",
    "train.batch_size": "batch size",
    "train.steps": "length of training",
    "model": "network",
}


class Summary(NamedTuple):
    what_was_run: str
    what_came_out: str
    how_sure: str


def summarise(contents: Contents) -> Summary:
    if not contents.panels:
        return _of_studies(contents)
    panel = contents.panels[0][0]
    series = panel.series()
    best = min(series, key=least_fid)
    run = _what_was_run(panel, series, is_compared=len(folder_names(contents)) > 1)
    if len(contents.panels) > 1:
        run = f"{run.removesuffix('.')}; scores of other weights or protocols follow in their own tables."
    return Summary(run, _what_came_out(best, series), _how_sure(panel, best, series))


def terms_of(contents: Contents) -> dict[str, str]:
    """Only those that this report uses."""
    terms = {
        "w": "The guidance weight: how strongly each sample is steered towards its class. At 0 there is no guidance. "
        "A larger w makes samples more typical of their class, and less varied."
    }
    if not contents.panels:
        return terms
    cell = contents.panels[0][0].first
    terms["FID"] = "How far the samples are from real images, as an image classifier sees them. Lower is better."
    if not cell.extractor.standard:
        terms["FID"] += " Published figures use another classifier, so they do not compare with these."
    if cell.extractor.choice == "classifier":
        terms["Small classifier"] = "A network that learnt the classes of this data, and whose features the scores use."
    if cell.scores.fid_floor is not None:
        terms["The floor"] = (
            f"Even real images score an FID above zero when they are few: here {floor_of(cell.scores.fid_floor)}. "
            "No model can be expected to score below that."
        )
    if cell.scores.inception_score is not None:
        terms["IS"] = "The Inception Score: how clearly the samples show their various classes. Higher is better."
    if cell.trained:
        terms["p_uncond"] = "The share of training examples whose class was hidden from the model. Guidance needs some."
    terms["N and T"] = "The number of samples behind one score, and the number of steps taken to draw each sample."
    terms["Cell"] = "One set of N samples with its scores, which is one entry in a table."
    return terms


def _what_was_run(panel: Panel, series: list[Series], *, is_compared: bool) -> str:
    cell, ws = panel.first, sorted({w for each in series for w in each.cells})
    sampled = f"a guidance weight of w = {spell(ws[0])}"
    if len(ws) > 1:
        meaning = "how hard a sample is steered to its class"
        sampled = f"{len(ws)} guidance weights ({meaning}), from w = {spell(ws[0])} to {spell(ws[-1])}"
    methods = list(panel.rows)
    if len(methods) > 1:
        sampled += f", by {len(methods)} methods"
    elif methods != [PLAIN]:
        sampled += f", by the method {methods[0]}"
    if not cell.trained:
        side = cell.recipe.image_shape[1]
        return (
            f"The pretrained model {cell.recipe.label} drew {side} px images at {sampled}, "
            f"which were compared with {cell.reference.description}."
        )

    runs = {Run.of_cell(path): each for path, each in panel.cells.items()}
    recipes = [each.recipe.as_keys() | {"train.steps": each.step} for each in runs.values()]
    keys = [key for key in varying(recipes) if is_training_key(key)]
    source = f" from {_some(sorted({run.folder.parent.name for run in runs}))}" if is_compared else ""
    models = f"One diffusion model{source} was"
    if len(runs) > 1:
        apart = f", which differ in {_some([PLAIN_NAMES.get(key, key) for key in keys])}," if keys else ""
        models = f"{len(runs):,} diffusion models{source}{apart} were"
    steps = sorted({each.step for each in runs.values()})
    length = count_of(steps[0], "step") if len(steps) == 1 else f"{steps[0]:,} to {steps[-1]:,} steps"
    data = _some(list(dict.fromkeys(each.trained.data.describe() for each in runs.values() if each.trained)))
    stale = " (these are not the current weights)" if panel.superseded else ""
    return f"{models} trained on {data} for {length}{stale}, and sampled at {sampled}."


def _what_came_out(best: Series, series: list[Series]) -> str:
    w, extractor = best.best_w, best.first.extractor
    judge = "" if extractor.standard else f", as judged by {extractor.name}"
    meaning = f"FID (the distance from real images{judge}; lower is better)"
    if len(series) == 1 and len(best.cells) == 1:
        score = best.at(w, IS.key)
        also = f", and IS (how clearly they show a class) was {_shown(score, IS)}" if score else ""
        return f"The {meaning} was {_shown(best.fid[w], FID)}{also}."
    where = f"at w = {spell(w)}" if w else "with no guidance"
    if len(series) > 1 and (w or best.label != best.method):
        where += f" for {best.label}"
    others = [other for other in dict.fromkeys([min(best.cells), max(best.cells)]) if other != w]
    against = [
        f"{_shown(best.fid[other], FID)} {f'at w = {spell(other)}' if other else 'with no guidance'}"
        for other in others
    ]
    return f"The best {meaning} was {_shown(best.fid[w], FID)}, {where}" + (
        f", against {listed(against)}." if against else "."
    )


def _how_sure(panel: Panel, best: Series, series: list[Series]) -> str:
    cell, fid = panel.first, best.fid[best.best_w]
    samples = count_of(cell.sampling.num_samples, "sample")
    if fid.margin is None:
        return f"These are rough figures, since {samples} a score are too few for an honest interval."
    noise = f"the luck of drawing {samples}"
    if fid.trainings > 1:
        noise += f" and of {fid.trainings} trainings with different seeds"
    elif cell.trained:
        noise += ", but not for the luck of training"
    return f"Each ± is a 95% interval for {noise}{_ties(fid, best, series)}."


def _ties(fid: Estimate, best: Series, series: list[Series]) -> str:
    """Whether the best really beats no guidance, and the other curves' best."""
    findings = []
    if best.best_w and 0 in best.fid:
        gain = _shown(Estimate.sum([(1, best.fid[0]), (-1, fid)]), FID)
        verdict = "clear" if _is_clear(best.fid[0], fid) else "within the noise"
        findings.append(f"the gain from guidance is {verdict} ({gain})")
    # Methods share their unguided cell, which is no rival to itself.
    rivals = [each.fid[each.best_w] for each in series if each.cells[each.best_w] is not best.cells[best.best_w]]
    if rivals:
        close = sum(not _is_clear(rival, fid) for rival in rivals)
        if len(rivals) == 1:
            findings.append(f"the lead over the other curve is {'within the noise' if close else 'clear'}")
        elif not close:
            findings.append("the lead over every other curve is clear")
        else:
            some = "the other curves" if close == len(rivals) else f"{close:,} of the {len(rivals):,} other curves"
            findings.append(f"the lead over {some} is within the noise")
    return f"; compared on the same noise, which is more exact, {', and '.join(findings)}" if findings else ""


def _is_clear(worse: Estimate, better: Estimate) -> bool:
    return worse.margin is not None and worse.tied_with(better) is False


def _of_studies(contents: Contents) -> Summary:
    studies = list(contents.studies.values())
    titles = list(dict.fromkeys(f"“{each.findings.title}”" for each in studies))
    models = list(dict.fromkeys(each.model for each in studies if each.model))
    data = list(dict.fromkeys(each.recipe.data.describe() for each in contents.trained.values()))
    subject = "Gaussians whose exact scores are known"
    if models:
        subject = f"the {'model' if len(models) == 1 else 'models'} {_some(models)}"
        subject += f", trained on {_some(data)}" if data else ""
    number = "One study" if len(titles) == 1 else f"{len(titles)} studies"
    return Summary(
        f"{number} of guidance, {listed(titles)}, looked at {subject}.",
        "The findings are below, and there is no FID yet, since no samples have been scored.",
        "Each ± is a 95% interval for the luck of sampling, and each study's notes say what it rests on.",
    )


def _shown(estimate: Estimate, metric: Metric) -> str:
    value = show_value(estimate, metric)
    return value.text + value.after


def _some(names: list[str]) -> str:
    if len(names) <= MOST_NAMED:
        return listed(names)
    return listed([*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1} more"])
