"""The verbs, and the keys that each uses. Any other key is refused, so that none is ignored."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cfg_guidance.runtime.spelling import is_under
from cfg_guidance.store.records import Optimisation


class Verb(NamedTuple):
    summary: str
    """One line, for the list of verbs."""
    description: str
    examples: dict[str, str]
    """The arguments of each, with what it does."""
    keys: list[str]
    on_every_rank: bool = True
    also: Sequence[str] = ()
    """Keys that it takes without listing them."""
    wording: Mapping[str, str] = {}
    """For keys that mean something else here than in the other verbs."""
    options: Mapping[str, str] = {}

    def takes(self, key: str) -> bool:
        return is_under(key, [*self.keys, *self.also, "device", "devices"])


PLACE = ["experiment", "name", "runs_dir"]
MACHINE = ["device", "devices", "precision", "compile"]
FILE = ["adm", "guide_file", "format", "null_class", "vae"]
METHOD = ["guidance", "guide", "interval", "apg", "rescale", "guided_channels", "threshold", "clip"]
SAMPLING = ["w", "protocol", "T", "v", "sampler", "num_samples", "class_shares", "seed", *METHOD, *FILE]
DRAWING = [*PLACE, "p_uncond", "checkpoint", *SAMPLING, "sample_batch", "keep_samples"]
SCORING = ["extractor", "reference", "metrics"]
TRAINING = ["data", "recipe", "model", "objective", "optimizer", "train", "init", "classifier", "student"]
WHOLE_TABLE = [*DRAWING, "table", *TRAINING, *SCORING, *MACHINE]
NEED_A_MODEL = ("sweep", "search", "sample", "analyze", "export")
SHOWN = ["w", "guidance", "metrics"]
"""For `cfg table`, these choose among the results."""
OF_THE_MODEL = [
    "data",
    "recipe",
    "model",
    "objective",
    "optimizer",
    "train.steps",
    *(f"train.{key}" for key in Optimisation.model_fields),
]
"""A verb that uses a trained model checks these against it. `data.path` says where its data is now."""

KINDS = ["samples", "checkpoints", "leftovers", "cache"]
"""Of what `cfg clean` can delete."""
USUAL_KINDS = ["samples", "checkpoints", "leftovers"]
SHELLS = ["bash", "zsh", "fish"]

VERBS = {
    "reproduce": Verb(
        "Train the models, score them, and write the table.",
        "Trains every model that the experiment's table needs, scores every cell of that table, and writes the "
        "report. A cell is one model's scores at one guidance weight. Work that is already done is skipped, so the "
        "same command goes on after an interruption.",
        {
            "": "Make the table for handwritten digits, which needs no download and no GPU.",
            "data.path=photos/": "Make it for your own images, with a size and a network that suit them.",
            "experiment=imagenet64 data.path=/data/imagenet": "Make the paper's Table 1, which takes GPU-weeks.",
            "experiment=dit_xl_256": "Make the table of a public model, with no training.",
        },
        WHOLE_TABLE,
    ),
    "plan": Verb(
        "Say how much time and disk `cfg reproduce` would take.",
        "Checks the inputs of `cfg reproduce`, and says how much time and disk the rest of it would take on this "
        "machine. It takes the same keys, and does none of the work.",
        {
            "": "Estimate the table for handwritten digits.",
            "experiment=imagenet64 data.path=/data/imagenet devices=8": "Estimate the paper's Table 1 on eight GPUs.",
        },
        WHOLE_TABLE,
        on_every_rank=False,
    ),
    "train": Verb(
        "Train models, or go on training them.",
        "Trains a model, or goes on from its last checkpoint. Each model has a folder of its own, which is called a "
        "run. A list on any training key makes an ablation: one run for each combination of the values.",
        {
            "p_uncond=0.1": "Train one model, which is shown no label for a tenth of its images.",
            "p_uncond=0.1,0.2,0.5 train.steps=3000": "Train three models, for 3,000 steps each.",
            "train.learning_rate=0.01,0.02 train.seed=0,1,2": "Train an ablation of six runs.",
            "recipe=modern": "Train with newer methods than the paper's, which need fewer steps.",
            "train.score_every=250 train.score_w=0,1": "Measure FID and IS every 250 steps while training.",
            "train.wandb=my_project": "Send the curves to Weights & Biases too.",
            "experiment=imagenet64_small data.path=photos": "Train on your own images.",
            "network=classifier": "Train the noisy classifier that classifier guidance needs.",
            "network=student": "Distil the model into a student, which gives guided samples at half the cost.",
            "name=warm init=runs/digits/p_uncond_0.5": "Start from the weights of another run.",
        },
        [*PLACE, "p_uncond", *TRAINING, *FILE, "network", *MACHINE],
        also=[*SAMPLING, *SCORING, "keep_samples", "table"],  # Which the run remembers for later commands.
    ),
    "sweep": Verb(
        "Score trained models at each guidance weight.",
        "Draws samples at each guidance weight w, and scores them with FID, IS and the other metrics. It does so for "
        "every trained run in the folder, unless you choose some or name a model from elsewhere with checkpoint=. "
        "Each set of scores is called a cell, and a cell that is done is skipped.",
        {
            "w=0.1,0.3,1,4": "Score every run at four guidance weights.",
            "p_uncond=0.1 w=0.3 T=16,64 seed=0,1,2": "Score one run at two numbers of steps, with three seeds.",
            "train.steps=all w=0,1": "Score every kept checkpoint, to see how the scores change with training.",
            "protocol=fast guidance=auto w=0.5,1": "Try autoguidance, with a faster sampler.",
            "checkpoint=google/ddpm-cifar10-32 reference=photos": "Score a public model against your images.",
        },
        [*DRAWING, "run", *SCORING, *MACHINE],
        also=[*OF_THE_MODEL, "table"],
    ),
    "table": Verb(
        "Write the tables, the figures and report.html.",
        "Writes tables, figures and report.html from the results that are there. It trains and scores nothing.",
        {
            "": "Write the report of every folder that has results.",
            "experiment=imagenet64": "Write the report of one experiment.",
            "name=a,b": "Compare two folders. The report goes in a new folder, a_vs_b.",
            "w=0,0.3,1 guidance=cfg metrics=fid,is": "Show only these rows, this guidance rule and these metrics.",
        },
        [*PLACE, *SHOWN, "table"],
        on_every_rank=False,
        also=["data.path"],  # So that the arguments which name a table's other commands name this one too.
        wording={
            "name": "The folder under runs_dir to report on. Give several, as in name=a,b, to compare them.",
            "w": "The guidance weights to show as rows. By default, all that were scored are shown.",
            "guidance": "The guidance rules to show, as in guidance=cfg,auto. By default, all are shown.",
            "metrics": "The metrics to show as columns, as in metrics=fid,is.",
        },
    ),
    "sample": Verb(
        "Draw images from a model.",
        "Draws samples from one model. A .png file gets a grid with a panel for each guidance weight w. An .npz file "
        "gets the samples in the format that ADM's evaluator reads.",
        {
            "w=1 num_samples=64 out=x.png": "Draw a grid of 64 images.",
            "w=0,1,4 classes=3,7": "Show two classes at three guidance weights.",
            "compose=3:2,8:-0.5": "Guide towards class 3 and away from class 8.",
            "w=0.3 out=x.npz": "Write a whole set of samples, to score with other tools.",
        },
        ["classes", "compose", "out", *DRAWING, "run", *MACHINE],
        also=OF_THE_MODEL,
    ),
    "search": Verb(
        "Find the guidance weight with the best FID.",
        "Finds the guidance weight w that gives the lowest FID. It stops sampling a weight that falls behind, and so "
        "draws about a quarter of the samples that `cfg sweep` would.",
        {
            "": "Search among the experiment's weights, for every run.",
            "p_uncond=0.1 protocol=fast w=0,0.5,1,1.5,2,3": "Search among six weights, with a faster sampler.",
        },
        [*DRAWING, "run", "extractor", "reference", *MACHINE],
        also=[*OF_THE_MODEL, "table"],
    ),
    "analyze": Verb(
        "Run five studies of what guidance does.",
        "Measures what guidance does, in five studies. One uses Gaussians whose scores are known exactly, and the "
        "others use one trained model. `cfg table` then puts them in the report.",
        {
            "": "Run all five studies.",
            "study=tilt": "Run only the study that needs no trained model.",
            "study=implicit,price p_uncond=0.2 heldout=test_images": "Run two, with images that training never saw.",
        },
        [
            "study",
            "heldout",
            *(key for key in DRAWING if key != "class_shares"),
            "run",
            "extractor",
            "device",
            "precision",
            "compile",
        ],
        on_every_rank=False,
        also=OF_THE_MODEL,
    ),
    "eval": Verb(
        "Score any images against any reference.",
        "Scores any set of images, wherever it came from. The reference is a set of real images, or a file of their "
        "statistics.",
        {
            "samples=x.npz reference=VIRTUAL_imagenet64_labeled.npz out=x.json": "Score against ADM's reference.",
            "samples=x.npz experiment=digits": "Score against an experiment's data, as its cells are scored.",
        },
        ["samples", "reference", "out", "extractor", "metrics", *PLACE, "data", "device", "devices"],
        also=OF_THE_MODEL,
    ),
    "export": Verb(
        "Write a model for the diffusers library.",
        "Writes a model's averaged weights as a diffusers UNet2DModel, with its noise schedule.",
        {
            "out=my_model": "Export the model of handwritten digits to the folder my_model.",
            "experiment=imagenet64 p_uncond=0.2 out=my_model": "Export one run of another experiment.",
        },
        [*PLACE, "p_uncond", "run", "checkpoint", "adm", "null_class", "out"],
        on_every_rank=False,
        also=OF_THE_MODEL,
    ),
    "prepare": Verb(
        "Read a data set into the cache ahead of time.",
        "Reads images, resizes them, and stores them without loss in the cache. The other verbs do this when they "
        "need to, so use it only to do that work ahead of time.",
        {"experiment=imagenet64 data.path=ILSVRC2012_img_train.tar": "Prepare ImageNet at 64 pixels."},
        [*PLACE, "data"],
        on_every_rank=False,
    ),
}

FOLDERS = {
    "name": "The folder under runs_dir to look at, or a list of them. By default, all are looked at.",
    "experiment": "The experiment whose folder to look at, if you give no name.",
    "runs_dir": "The folder that holds all runs and the cache. By default it is ./runs.",
}
HOUSEKEEPING = {
    "status": Verb(
        "Show what is done, unfinished or running, and the disk used.",
        "Lists each run with the step that it has reached and the cells that it has. It then says what is running, "
        "what is unfinished and how to go on with it, and what takes up the disk. It changes nothing.",
        {"": "Show every folder under ./runs.", "name=digits --all": "Show one folder, with every run in it."},
        PLACE,
        wording=FOLDERS,
        options={"--all": "List everything. Without it, a long list is cut short."},
    ),
    "clean": Verb(
        "Show what can be deleted, and with --yes delete it.",
        "Shows how much disk can be freed, and deletes only when you add --yes. It never deletes a result or the "
        "weights behind one, a file of your own, the only copy of your data, or anything that a running or queued "
        "command needs.",
        {
            "": "Show what can be freed, and delete nothing.",
            "--yes": "Delete it.",
            "name=digits kinds=samples --yes": "Delete only the kept samples of one folder.",
            "kinds=all --all": "List every item that can be deleted, with those in the cache.",
        },
        ["kinds", *PLACE],
        wording=FOLDERS
        | {"kinds": f"What to delete: a list from {', '.join(KINDS)}, or all. By default it is all but the cache."},
        options={"--yes": "Delete what is shown.", "--all": "List each item."},
    ),
    "completion": Verb(
        "Print the script that lets Tab complete these commands.",
        f"Prints the script with which the Tab key completes verbs, keys and values. The shell is one of "
        f"{', '.join(SHELLS)}. Save the script again after you upgrade cfg.",
        {
            "bash > ~/.cfg.bash": "Then add `source ~/.cfg.bash` to ~/.bashrc.",
            "zsh > ~/.cfg.zsh": "Then add `source ~/.cfg.zsh` to ~/.zshrc.",
            "fish > ~/.config/fish/completions/cfg.fish": "Fish finds it there.",
        },
        [],
    ),
}
"""These verbs do no experiment, and so have no settings."""
EVERY_VERB = VERBS | HOUSEKEEPING
