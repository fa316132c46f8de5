"""The one rule for settings. The later wins, key by key:

1. the packaged defaults, as they were when the run was made;
2. the user's YAML, or the run's copy of its values when the file is not given;
3. the keys that were typed for the run;
4. this command's keys.

A lone model's own sampler counts among the defaults. A new run takes the first three from a run beside it.
Nothing outside this package asks where a value came from.
"""

from typing import Any

from cfg_guidance.components.catalogue import Keys
from cfg_guidance.components.component import GROUPS, Component
from cfg_guidance.data.options import DataChoice
from cfg_guidance.reporting.selection import Selection
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.spelling import is_under, spell
from cfg_guidance.settings.ablation import StoredRun
from cfg_guidance.settings.assumptions import assumed
from cfg_guidance.settings.classifier import as_classifier, classifiers_keys
from cfg_guidance.settings.command import Varied
from cfg_guidance.settings.experiment import DEFAULT_EXPERIMENT
from cfg_guidance.settings.layers import Merged, Tier, group_of
from cfg_guidance.settings.lone import OF_TRAINING, ONLY_UNGUIDED, lone_model, models_defaults, models_shape, reading_of
from cfg_guidance.settings.own_data import describe
from cfg_guidance.settings.refusals import contradictions, refuse_contradictions, refuse_senseless
from cfg_guidance.settings.remembered import completed, recalled, with_command, without
from cfg_guidance.settings.request import Request
from cfg_guidance.settings.resolved import Settings
from cfg_guidance.settings.schema import PATH_KEYS, Schema, ShownKeys
from cfg_guidance.settings.verbs import VERBS
from cfg_guidance.store.cells import TableLayout
from cfg_guidance.store.folders import CLASSIFIER, Run
from cfg_guidance.store.records import PAPERS_RECIPE, CheckpointRecord, RunRecord


class RunSettings:
    """The rule, applied to one run."""

    def __init__(self, request: Request, run: Run, origin: Run | None = None, varied: set[str] | None = None):
        """A new run takes its settings from `origin`. `varied` are the keys that tell the folder's runs apart."""
        self.varied = request.ablation.varied if varied is None else varied
        self.request, self.run, self.is_classifier = request, run, run.label == CLASSIFIER
        self.keys = classifiers_keys(request.keys) if self.is_classifier else dict(request.keys)
        if "data.public" in self.keys:
            self.keys.setdefault("data.path", None)
        self.checkpoint = request.checkpoint_of(run)
        stored = StoredRun(run) if self.is_classifier else request.runs.get(run)
        self.is_new = not stored or stored.experiment != request.experiment.name
        origin = (origin or request.beside) if self.is_new else run
        self.own_values: Keys = {}
        if request.trains and not self.is_classifier:
            self.own_values = request.ablation.values_of(origin, self.varied, self.keys)
        # They are what the run is, whatever becomes of the experiment's file. A source of images would be read again.
        sources = (*PATH_KEYS, "data.public")
        self.keys = {key: value for key, value in self.own_values.items() if key not in sources} | self.keys
        source = stored
        if self.is_new:
            source = request.runs[origin] if origin else None
        self.beside = source.checkpoint if source and self.is_new else None
        self.record = source.record if source and request.verb != "table" else RunRecord()
        if origin and self.record.defaults is None and (known := self.beside or self.checkpoint):
            self.record = completed(self.record, origin, known, request.experiment)
        self.commands = without(recalled(self.record, request.verb), self._is_not_passed_on)
        self.merged = self._merge()

    def _merge(self) -> Merged:
        request, folder = self.request, self.request.folder
        commands = without(self.commands, lambda key, _: key == "init" and bool(self.checkpoint))  # It has started.
        earlier = request.experiment.layers(self.record, commands)
        own = [(Tier.COMMAND, self.keys | {"runs_dir": str(folder.parent), "name": folder.name})]
        if self.is_classifier:  # It is always ours, whatever the models are.
            parts = {group: request.experiment.defaults[group] for group in ("model", "objective", "optimizer")}
            own.append((Tier.VERB, parts | {"recipe": PAPERS_RECIPE}))
        given, shape = Merged([*earlier, *own], request.catalogue), {}
        is_precision_varied = "train.precision" in self.varied and not self.is_classifier
        if is_precision_varied and given.value("precision") == "auto":  # Or the runs would be sampled differently too.
            own.append((Tier.VERB, {"precision": "fp32"}))
        self.reading, self.only_unguided = reading_of(given), False
        if request.checkpoint and not self.checkpoint and VERBS[request.verb].takes("checkpoint"):
            model = lone_model(request, given)
            defaults, shape = models_defaults(model, request, given), models_shape(model, self.keys)
            earlier.insert(1, (Tier.DEFAULTS, defaults))  # After the packaged ones.
            self.only_unguided = "table.w" in defaults and request.verb in ("sweep", "reproduce", "plan")
            given = Merged([*earlier, *own], request.catalogue)
        return Merged(
            [*earlier, (Tier.VERB, assumed(request, given, self.checkpoint) | shape), *own], request.catalogue
        )

    def _is_not_passed_on(self, key: str, value: Any) -> bool:
        """From the run beside it to a new one. With no steps, that would be the other's weights under a new name."""
        return self.is_new and ((key, value) == ("train.steps", 0) or (key == "init" and self.is_classifier))

    def resolved(self) -> Settings:
        request, keys = self.request, self.keys
        if self.checkpoint:
            stated = {key: keys[key] for key in keys if key == "experiment" or not request.trains}
            refuse_contradictions(request.checkpoint or self.run.folder, self.checkpoint, stated)
        values, components = self.merged.resolve(self._groups())
        values["p_uncond"] = 0 if self.is_classifier or request.checkpoint else self.run.p_uncond
        schema = Schema.checked(values)
        refuse_senseless(schema, keys, components.get("model"), runs=len(request.p_uncond))
        if self.is_classifier:
            schema, components["model"] = as_classifier(schema, components["model"])
            values["train"] = schema.train.model_dump()
        steps_key = "classifier.steps" if self.is_classifier else "train.steps"
        if self.checkpoint and steps_key not in keys and self.checkpoint.step > schema.train.steps:
            schema = schema.model_copy(
                update={"train": schema.train.model_copy(update={"steps": self.checkpoint.step})}
            )
        unread = {key: None for key in ("range", "label") if not self._is_from(f"data.{key}", Tier.FILE, Tier.COMMAND)}
        inherits_init = self.beside and not self.is_classifier and not self._is_from("init", Tier.FILE, Tier.COMMAND)
        unused = [*OF_TRAINING] if request.checkpoint and not self.checkpoint else []
        if not self.is_classifier:  # Its values are settled in its own run, where no recipe applies.
            unused.append("classifier")
        return Settings.model_construct(
            **dict(schema),
            run=self.run,
            catalogue=request.catalogue,
            components=components,
            reading=self.reading,
            opened=request.opened,
            data_choice=self._data_choice(schema),
            remembered=self._remembered(),
            shared_init=self.beside.recipe.init if self.beside and inherits_init else None,
            command=request.spelled(),
            own_keys=request.keys | {key: Varied([value]) for key, value in self.own_values.items()},
            notes=self._notes(schema),
            shown={key: values[key] for key in values if key not in unused} | self._shown(components),
            ranks=max(ranks.COUNT, schema.devices or 1),
            step=keys.get("train.steps"),
            resize="data.resolution" in keys,
            has_experiment=request.has_experiment,
            layout=TableLayout(**dict(schema.table)) if any(is_under(key, ["table"]) for key in keys) else None,
            selection=Selection(**dict(ShownKeys.checked(request.shown))),
            other_images=schema.data.model_copy(update=unread),
            fallback_w=None if "w" in keys else 0,
            study_samples=schema.num_samples if "num_samples" in keys else None,
        )

    def _is_from(self, key: str, *tiers: Tier) -> bool:
        return self.merged.tiers.get(key) in tiers

    def _groups(self) -> list[str]:
        """The components that the verb uses. A trained model brings its own."""
        listed = VERBS[self.request.verb].keys
        if self.request.verb == "table":  # Its guidance= and metrics= only name stored results.
            return []
        if self.request.verb == "train":  # The rule may need a classifier, and what is to be remembered is checked now.
            listed = [*listed, "guidance", *(group_of(key) or key for key in self.keys)]
            if self.merged.value("train.score_every"):
                listed += ["sampler", "extractor"]
        return [group for group in GROUPS if group in listed and not (self.request.checkpoint and group in OF_TRAINING)]

    def _data_choice(self, schema: Schema) -> DataChoice:
        experiment, keys = self.request.experiment, self.keys
        is_in_file = experiment.files is not None and self._is_from("data.path", Tier.FILE)
        is_elsewhere = schema.data.path != self.record.data_path
        reread = bool({"data.path", "data.public"} & keys.keys()) or (
            is_in_file and (self.request.trains or is_elsewhere)
        )
        is_digits = experiment.name == DEFAULT_EXPERIMENT and "experiment" not in keys and not self.record.data_path
        unchosen = [key for key in ("data.channels", "data.resolution") if is_digits and key not in keys]
        return DataChoice(schema.data, schema.runs_dir / "cache", reread, unchosen, self.beside or self._same_data())

    def _same_data(self) -> CheckpointRecord | None:
        """For a run that is recorded but has not started, a checkpoint that names its images in the cache."""
        if self.checkpoint or self.is_new or "data.public" in self.varied:
            return None
        others = (self.request.runs[run] for run in self.request.ablation.alike)
        return next((each.checkpoint for each in others if each.record.data_path == self.record.data_path), None)

    def _remembered(self) -> RunRecord:
        experiment = self.request.experiment
        return RunRecord(
            experiment=experiment.name,
            defaults=self.record.defaults or experiment.defaults,
            files=self.record.files if experiment.files is None else experiment.files,
            commands=with_command(self.commands, self.request.verb, self.keys),
        )

    def _notes(self, schema: Schema) -> list[str]:
        """Of values that the user might not expect."""
        request, notes = self.request, [ONLY_UNGUIDED] * (self.only_unguided and self._is_from("w", Tier.DEFAULTS))
        if request.chosen_because:
            notes.append(f"{request.chosen_because}\n{describe(schema, self.merged)}")
        typed = {key: value for each in self.commands for key, value in each.keys.items()}
        used = [key for key in typed if self._is_from(key, Tier.RUN) and is_under(key, VERBS[request.verb].keys)]
        if used := [key for key in used if self.merged.is_in_effect(key) and key not in self.varied]:
            notes.append(f"Remembered from training: {' '.join(f'{key}={spell(typed[key])}' for key in used)}")
        in_files = {key: value for keys in request.experiment.files or () for key, value in keys.items()}
        edited = {key: value for key, value in in_files.items() if key not in typed and key not in self.keys}
        if (
            self.checkpoint
            and not request.trains
            and self.record.files
            and (found := contradictions(self.checkpoint, edited))
        ):
            notes.append(
                f"The experiment's file now has {found[1]}. This model is used as it was trained, with {found[0]}"
            )
        return notes

    def _shown(self, components: dict[str, Component]) -> dict[str, Any]:
        parts: dict[str, Any] = dict(components)
        if self.checkpoint and not self.request.trains:
            parts |= {group: getattr(self.checkpoint.recipe, group) for group in ("model", "objective", "optimizer")}
        shown = {}
        for group, part in parts.items():
            parameters = {key: value for key, value in part.parameters.items() if (group, key) != ("sampler", "v")}
            shown[group] = {"_name_": part.name} | parameters if parameters else part.name
        return shown
