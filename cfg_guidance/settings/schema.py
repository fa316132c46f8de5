"""Every key but those of components, typed and checked. The descriptions are what `--help` prints."""

from typing import Annotated, Literal

from pydantic import Field

from cfg_guidance.data.options import DataOptions
from cfg_guidance.models.reading import FileKeys
from cfg_guidance.networks.architecture import Architecture, NetworkKind
from cfg_guidance.runtime.fields import (
    Axis,
    Count,
    FileLocation,
    Fraction,
    ModelLocation,
    Precision,
    Real,
    Rising,
    Section,
    Seed,
    Several,
    Tidy,
    UserPath,
    Weight,
    Whole,
)
from cfg_guidance.store.studies import Study
from cfg_guidance.training.options import StudentOptions, TrainOptions

MOST_CELLS = 100_000
PATH_KEYS = {"runs_dir", "data.path", "reference", "checkpoint", "init", "guide", "vae", "out", "samples", "heldout"}
MODEL_KEYS = {"checkpoint", "init", "guide", "vae"}
"""These also take an address or a hub name."""


class ClassifierKeys(Section):
    """Where the noisy classifier differs from `model` and `train`."""

    channels: Count | None = Field(
        ge=2, multiple_of=2, description="The width of the noisy classifier. By default it is model.channels."
    )
    blocks: Count | None = Field(
        le=100, description="Its number of residual blocks at each level. By default it is model.blocks."
    )
    steps: Whole = Field(ge=0, lt=10**8, description="The number of steps that it is trained for.")
    batch_size: Count = Field(le=2**20, description="The number of images in each of those steps.")
    learning_rate: Real = Field(gt=0, description="Its learning rate.")
    weight_decay: Real = Field(default=0.0, ge=0, description="Its weight decay.")


class ApgKeys(Section):
    """Adaptive projected guidance. These defaults turn it off."""

    eta: Real = Field(
        default=1,
        ge=0,
        le=1,
        description="For adaptive projected guidance (APG), the share that is kept of the push along the predicted "
        "image. 1 turns this off, and 0 is usual.",
    )
    momentum: Real = Field(default=0, gt=-1, lt=1, description="APG's momentum. 0 turns it off, and -0.5 is usual.")
    norm: Real | None = Field(
        default=None, gt=0, description="APG's limit on the size of the push. null sets no limit."
    )


class TableKeys(Section):
    """The shape of a table: a row for each w, and a slash-separated column for each value of one key."""

    columns: Literal["p_uncond", "T"]
    values: Axis[Real]
    w: Axis[Weight]


class Steps(Section):
    """A list on train.steps."""

    steps: Axis[Annotated[Whole, Field(ge=1)]]


class ShownKeys(Section):
    """What `cfg table` is asked to show."""

    w: Axis[Weight] | None = None
    guidance: Axis[str] | None = None
    metrics: Axis[str] | None = None


class Models(Section):
    """Checked before the rest, since each of these has settings of its own."""

    p_uncond: Axis[Annotated[Fraction, Tidy]] = Field(
        description="The probability that training hides an image's class. It takes a list."
    )


class Schema(Models, FileKeys):
    experiment: str = Field(
        description="A set of defaults: digits, own_data, fashion_mnist, cifar10, imagenet64, imagenet128 or "
        "imagenet64_small. These score a public model, and train nothing: edm2_s_64, edm2_s_64_auto, "
        "dit_xl_256, sit_xl_256 and adm_64."
    )
    name: str = Field(
        description="The folder for the results, inside runs_dir. By default it is named for the experiment, the "
        "checkpoint or your images."
    )
    runs_dir: UserPath = Field(description="Where checkpoints, results and caches go. The default is ./runs.")
    paper_table: Literal[1, 2] | None
    tuned_width: Count | None
    """The widest U-Net that the experiment's own learning rate suits."""

    device: str = Field(description="cpu, cuda or cuda:1. The default, auto, uses a GPU if there is one.")
    devices: Count | None = Field(
        le=256,
        description="The number of GPUs, or of CPU processes, that share the work. On Slurm it is for each node.",
    )
    precision: Precision = Field(
        description="The arithmetic: bf16 or fp32. The default, auto, uses bf16 where the hardware has it."
    )
    compile: Literal["auto", True, False] = Field(
        description="Whether to use torch.compile. The default, auto, compiles only long jobs."
    )

    data: DataOptions
    recipe: str = Field(
        description="How to train: paper is Algorithm 1 with Adam, and modern needs far fewer steps. Other training "
        "keys change a part of it."
    )
    train: TrainOptions
    init: ModelLocation | None = Field(
        description="Weights to start training from: a run, or a model's file, folder, hub name or address."
    )
    network: NetworkKind | None = Field(
        description="Train only the diffusion model (unet), only the noisy classifier (classifier), or the model "
        "and then its student for guidance=distilled (student)."
    )
    classifier: ClassifierKeys
    student: StudentOptions

    guide: ModelLocation | None = Field(
        description="The second network that some rules need: a classifier, a weaker model or an unconditional one. "
        "Name it as for init. By default it is the run's own."
    )
    interval: Annotated[tuple[Real, Real], Rising] | None = Field(
        description="Guide only while the log signal-to-noise ratio is in this range, as in [0,4]."
    )
    apg: ApgKeys
    rescale: Real = Field(
        ge=0,
        le=1,
        description="The share of the guided prediction that is brought back to the unguided one's scale. 0 turns this "
        "off.",
    )
    threshold: Real | None = Field(
        ge=0.5,
        le=1,
        description="The quantile for dynamic thresholding, as in 0.995. With null, images are clipped instead.",
    )
    clip: Literal["auto", True, False] = Field(
        description="Whether to clip each predicted image to [-1,1]. The default, auto, does as the model's authors do."
    )
    guided_channels: Count | None = Field(
        description="Guide only this many of the first channels. DiT's and SiT's published figures use 3."
    )
    protocol: str = Field(
        description="paper uses the experiment's own sampler and T. fast uses a second-order sampler and 32 steps."
    )
    w: Axis[Weight] = Field(
        description="The guidance weight, where 0 is no guidance. The guidance scale of other tools is 1 + w. It takes "
        "a list."
    )
    T: Axis[Annotated[Whole, Field(ge=2, le=100_000)]] = Field(
        description="The number of sampling steps. It takes a list."
    )
    v: Real = Field(
        ge=0,
        le=1,
        description="How much noise the ancestral sampler adds, from its smaller variance (0) to its larger one (1).",
    )
    num_samples: Count = Field(le=1_000_000, description="The number of samples to draw for each w.")
    class_shares: Literal["auto", "even", "data"] = Field(
        default="auto",
        description="How often each class is sampled: equally (even), or as in the training data (data). The default, "
        "auto, follows the data unless that is nearly even.",
    )
    seed: Axis[Seed] = Field(description="The seed of the samples' noise and classes. It takes a list.")
    sample_batch: Count | None = Field(
        description="The number of samples that are drawn at once. By default it is what fits in memory."
    )
    keep_samples: bool = Field(
        description="Whether to keep the samples on disk, so that they can be scored again without being drawn again."
    )
    reference: FileLocation | None = Field(
        description="The real images to compare samples with, or ADM's .npz or EDM2's .pkl of their statistics. By "
        "default it is the training data."
    )
    table: TableKeys = Field(description="table1 has a column for each p_uncond, and table2 has one for each T.")

    checkpoint: ModelLocation | None = Field(
        description="A model to use in place of a run: its file, folder, hub name or address."
    )
    classes: Several[int | str] | None = Field(
        description="The classes to draw, by number or by name. It takes a list."
    )
    compose: Several[str] | None = Field(
        description="Classes to mix in each image, with a weight for each, as in 3:2,7:-0.5. Each weight is multiplied "
        "by 1 + w."
    )
    study: Axis[Study] | None = Field(
        description="The studies to run: tilt, gradient, implicit, likelihood or price. By default all are run."
    )
    heldout: UserPath | None = Field(description="Labelled images that the model was not trained on.")
    samples: UserPath | None = Field(description="The images to score, in any form that data.path takes.")
    out: UserPath | None = Field(
        description="Where to write: a .png or .npz file for sample, a .json file for eval, or a folder for export."
    )


DESCRIPTIONS = {
    **Schema.descriptions(),
    "run": "One run of an ablation, by the name of its folder.",
    "guidance": "The guidance rule: cfg (the paper's), distilled, classifier, auto, schedule, cfgpp, icg, diffusers "
    "or your own.",
    "sampler": "The sampler: ancestral (the paper's), ddim, sde2m, heun, learned_variance, euler_maruyama or your own.",
    "model": "The network: unet, edm2, dit or your own. The keys below are the U-Net's.",
    **Architecture.descriptions("model."),
    "objective": "What the network predicts: epsilon (the paper's), v, v_normal, x, edm, flow_matching, score or "
    "your own.",
    "optimizer": "The optimiser: adam (the paper's), muon or your own.",
    "extractor": "The network that the scores come from: inception, dinov2, classifier or your own.",
    "extractor.weights": "Inception's file, or DINOv2's hub name or folder. By default the standard weights are used.",
    "metrics": "A metric of your own, to measure beside FID, IS, sFID, precision and recall.",
}
del DESCRIPTIONS["data.class_order"]
