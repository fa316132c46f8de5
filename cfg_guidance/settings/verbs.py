"""The verbs, and the keys that each uses. Any other key is refused, so that none is ignored."""

from collections.abc import Sequence
from typing import NamedTuple

from cfg_guidance.runtime.spelling import is_under
from cfg_guidance.store.records import Optimisation


class Verb(NamedTuple):
    summary: str
    examples: list[str]
    keys: list[str]
    on_every_rank: bool = True
    also: Sequence[str] = ()
    """Keys that it takes without listing them."""

    def takes(self, key: str) -> bool:
        return is_under(key, [*self.keys, *self.also, "device", "devices"])


PLACE = ["experiment", "name", "runs_dir"]
MACHINE = ["device", "devices", "precision", "compile"]
FILE = ["adm", "guide_file", "format", "null_class", "vae"]
METHOD = ["guidance", "guide", "interval", "apg", "rescale", "guided_channels", "threshold", "clip"]
SAMPLING = ["w", "protocol", "T", "v", "sampler", "num_samples", "class_shares", "seed", *METHOD, *FILE]
DRAWING = [*PLACE, "p_uncond", "checkpoint", *SAMPLING, "sample_batch", "keep_samples"]
SCORING = ["extractor", "reference", "metrics"]
TRAINING = ["data", "model", "objective", "optimizer", "train", "init", "classifier"]
WHOLE_TABLE = [*DRAWING, "table", *TRAINING, *SCORING, *MACHINE]
SHOWN = ["w", "guidance", "metrics"]
"""For `cfg table`, these choose among the results."""
OF_THE_MODEL = [
    "data",
    "model",
    "objective",
    "optimizer",
    "train.steps",
    *(f"train.{key}" for key in Optimisation.model_fields),
]
"""A verb that uses a trained model checks these against it. `data.path` says where its data is now."""

VERBS = {
    "reproduce": Verb(
        "Train every model and score every cell of the experiment's table, skipping what is done.",
        ["", "experiment=imagenet64 data.path=/data/imagenet", "experiment=dit_xl_256"],
        WHOLE_TABLE,
    ),
    "plan": Verb(
        "Check the inputs of `cfg reproduce`, and price what is left of it on this machine. Does none of the work.",
        ["", "experiment=imagenet64 data.path=/data/imagenet devices=8"],
        WHOLE_TABLE,
        on_every_rank=False,
    ),
    "train": Verb(
        "Train a model, or resume it.",
        [
            "p_uncond=0.1",
            "p_uncond=0.1,0.2,0.5 train.steps=3000",
            "experiment=imagenet64_small data.path=photos",
            "network=classifier",
            "name=warm init=runs/digits/p_uncond_0.5",
        ],
        [*PLACE, "p_uncond", *TRAINING, *FILE, "network", *MACHINE],
        also=[*SAMPLING, *SCORING, "keep_samples", "table"],  # Which the run remembers for later commands.
    ),
    "sweep": Verb(
        "Score samples from each trained model, from the p_uncond named, or from a lone checkpoint.",
        [
            "w=0.1,0.3,1,4",
            "p_uncond=0.1 w=0.3 T=16,64 seed=0,1,2",
            "protocol=fast guidance=auto w=0.5,1",
            "checkpoint=google/ddpm-cifar10-32 reference=photos",
        ],
        [*DRAWING, *SCORING, *MACHINE],
        also=[*OF_THE_MODEL, "table"],
    ),
    "search": Verb(
        "Find the w of least FID, from a quarter of the samples that sweeping every w would take.",
        ["", "p_uncond=0.1 protocol=fast w=0,0.5,1,1.5,2,3"],
        [*DRAWING, "extractor", "reference", *MACHINE],
        also=[*OF_THE_MODEL, "table"],
    ),
    "analyze": Verb(
        "Measure what guidance does: five studies of exact Gaussians and of one trained model.",
        ["", "study=tilt", "study=implicit,price p_uncond=0.2 heldout=test_images"],
        [
            "study",
            "heldout",
            *(key for key in DRAWING if key != "class_shares"),
            "extractor",
            "device",
            "precision",
            "compile",
        ],
        on_every_rank=False,
        also=OF_THE_MODEL,
    ),
    "table": Verb(
        "Render the results there are as tables, figures and report.html. Starts no work.",
        ["", "experiment=imagenet64"],
        [*PLACE, *SHOWN, "table"],
        on_every_rank=False,
        also=["data.path"],  # So that the arguments which name a table's other commands name this one too.
    ),
    "sample": Verb(
        "Draw a grid of samples, with a panel for each w, or write them as ADM's .npz.",
        ["w=1 num_samples=64 out=x.png", "w=0,1,4 classes=3,7", "compose=3:2,8:-0.5", "w=0.3 out=x.npz"],
        ["classes", "compose", "out", *DRAWING, *MACHINE],
        also=OF_THE_MODEL,
    ),
    "eval": Verb(
        "Score any images against any reference.",
        ["samples=x.npz reference=VIRTUAL_imagenet64_labeled.npz out=x.json", "samples=x.npz experiment=digits"],
        ["samples", "reference", "out", "extractor", "metrics", *PLACE, "data", "device", "devices"],
        also=OF_THE_MODEL,
    ),
    "export": Verb(
        "Write a model's averaged weights as a diffusers UNet2DModel, with its noise schedule.",
        ["out=my_model", "experiment=imagenet64 p_uncond=0.2 out=my_model"],
        [*PLACE, "p_uncond", "checkpoint", "adm", "null_class", "out"],
        on_every_rank=False,
        also=OF_THE_MODEL,
    ),
    "prepare": Verb(
        "Turn images into the lossless cache. The other verbs do this when they need it.",
        ["experiment=imagenet64 data.path=ILSVRC2012_img_train.tar"],
        [*PLACE, "data"],
        on_every_rank=False,
    ),
}
