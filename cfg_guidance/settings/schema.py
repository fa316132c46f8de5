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
from cfg_guidance.training.options import TrainOptions

MOST_CELLS = 100_000
PATH_KEYS = {"runs_dir", "data.path", "reference", "checkpoint", "init", "guide", "vae", "out", "samples", "heldout"}
MODEL_KEYS = {"checkpoint", "init", "guide", "vae"}
"""These also take an address or a hub name."""


class ClassifierKeys(Section):
    """Where the noisy classifier differs from `model` and `train`."""

    channels: Count | None = Field(ge=2, multiple_of=2, description="the noisy classifier's model.channels")
    blocks: Count | None = Field(le=100, description="its model.blocks")
    steps: Whole = Field(ge=0, lt=10**8, description="its train.steps")
    batch_size: Count = Field(le=2**20, description="its train.batch_size")
    learning_rate: Real = Field(gt=0, description="its train.learning_rate")
    weight_decay: Real = Field(default=0.0, ge=0, description="its train.weight_decay")


class ApgKeys(Section):
    """Adaptive projected guidance. These defaults turn it off."""

    eta: Real = Field(
        default=1, ge=0, le=1, description="APG: share kept of the guidance along x; 1 for off, 0 is usual"
    )
    momentum: Real = Field(
        default=0, gt=-1, lt=1, description="APG: momentum of the guidance; 0 for off, -0.5 is usual"
    )
    norm: Real | None = Field(
        default=None, gt=0, description="APG: largest norm of the guidance in x; null for no limit"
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
        description="probability of dropping a label in training; takes a list"
    )


class Schema(Models, FileKeys):
    experiment: str = Field(
        description="digits, own_data, fashion_mnist, cifar10, imagenet64, imagenet128 or imagenet64_small; or with no "
        "training, edm2_s_64, edm2_s_64_auto, dit_xl_256, sit_xl_256 or adm_64"
    )
    name: str = Field(
        description="folder under runs_dir, to keep a variant apart; by default the experiment's or checkpoint's name"
    )
    runs_dir: UserPath = Field(description="where checkpoints, results and caches go; by default ./runs")
    paper_table: Literal[1, 2] | None

    device: str = Field(description="auto (CUDA when present), cpu, cuda or cuda:1")
    devices: Count | None = Field(
        le=256, description="GPUs, or CPU processes, to share the work; with a launcher, a node's"
    )
    precision: Precision = Field(description="auto (bf16 where the hardware has it), bf16 or fp32")
    compile: Literal["auto", True, False] = Field(description="torch.compile: auto (for long jobs), true or false")

    data: DataOptions
    train: TrainOptions
    init: ModelLocation | None = Field(
        description="start from a run, or from a model's file, folder, hub name or address"
    )
    network: NetworkKind | None = Field(description="unet or classifier (the noisy one), to train that alone")
    classifier: ClassifierKeys

    guide: ModelLocation | None = Field(
        description="the classifier, weaker model or unconditional network, as for init; by default the run's own"
    )
    interval: Annotated[tuple[Real, Real], Rising] | None = Field(
        description="guide only for log SNR in this range, as in [0,4]"
    )
    apg: ApgKeys
    rescale: Real = Field(ge=0, le=1, description="share of the guided output that is rescaled; 0 for off")
    threshold: Real | None = Field(ge=0.5, le=1, description="dynamic thresholding's quantile, as in 0.995; null clips")
    clip: Literal["auto", True, False] = Field(
        description="clip each predicted image to [-1,1]; auto does as the model's authors do"
    )
    guided_channels: Count | None = Field(
        description="guide only the first so many channels; DiT's and SiT's figures have 3"
    )
    protocol: str = Field(description="paper, or fast: a second-order sampler and few steps")
    w: Axis[Weight] = Field(description="guidance weight, 0 for none (other tools' scale is 1 + w); takes a list")
    T: Axis[Annotated[Whole, Field(ge=2, le=100_000)]] = Field(description="sampling steps; takes a list")
    v: Real = Field(ge=0, le=1, description="the ancestral sampler's variance, from the smaller (0) to the larger (1)")
    num_samples: Count = Field(le=1_000_000, description="samples for each w")
    class_shares: Literal["auto", "even", "data"] = Field(
        default="auto",
        description="of the samples: even, data (the training data's), or auto (data unless nearly even)",
    )
    seed: Axis[Seed] = Field(description="seed of the sampling noise and labels; takes a list")
    sample_batch: Count | None = Field(description="samples drawn at once; null picks what fits")
    keep_samples: bool = Field(description="keep each cell's samples, so that scoring them again draws none")
    reference: FileLocation | None = Field(
        description="real images, ADM's reference .npz or EDM2's .pkl; by default the training data"
    )
    table: TableKeys = Field(description="table1 (columns of p_uncond) or table2 (columns of T)")

    checkpoint: ModelLocation | None = Field(
        description="a lone model in place of a run: its file, folder, hub name or address"
    )
    classes: Several[int | str] | None = Field(description="class numbers or names; takes a list")
    compose: Several[str] | None = Field(
        description="classes in one image, as in 3:2,7:-0.5; each weight is times 1 + w"
    )
    study: Axis[Study] | None = Field(description="tilt, gradient, implicit, likelihood or price; by default all")
    heldout: UserPath | None = Field(description="labelled images that the model was not trained on")
    samples: UserPath | None = Field(description="the images to score, in any form that data.path takes")
    out: UserPath | None = Field(description="what to write: .png or .npz (sample), .json (eval), a folder (export)")


DESCRIPTIONS = {
    **Schema.descriptions(),
    "run": "one run of an ablation, by the name of its folder",
    "guidance": "the rule: cfg (the paper's), classifier, auto, schedule, cfgpp, icg, diffusers or your own",
    "sampler": "ancestral (the paper's), ddim, sde2m, heun, learned_variance, euler_maruyama or your own",
    "model": "the network: unet, whose parameters follow, edm2, dit or your own",
    **Architecture.descriptions("model."),
    "objective": "the loss: epsilon (the paper's), v, x, edm, flow_matching, score or your own",
    "optimizer": "adam (the paper's) or your own",
    "extractor": "the network behind the scores: inception, dinov2, classifier or your own",
    "extractor.weights": "Inception's file, or DINOv2's hub name or folder; null for the standard",
    "metrics": "a metric of your own, beside FID, IS, sFID, precision and recall",
}
del DESCRIPTIONS["data.class_order"]
