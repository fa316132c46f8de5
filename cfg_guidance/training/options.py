"""The `train.*` and `student.*` keys."""

from pydantic import Field

from cfg_guidance.runtime.fields import Axis, Count, Fraction, Precision, Real, Section, Seed, Weight, Whole


class TrainOptions(Section):
    batch_size: Count = Field(
        le=2**20, description="The number of images in each step. It is split up if it does not fit in memory."
    )
    learning_rate: Real = Field(gt=0, description="The learning rate at the end of the warm-up.")
    weight_decay: Real = Field(default=0.0, ge=0, description="AdamW's decoupled weight decay. The paper has none.")
    warmup: Whole = Field(ge=0, description="The number of steps over which the learning rate rises from zero.")
    decay: bool = Field(description="Whether the learning rate then falls as 1/√step. The paper's is constant.")
    ema: Fraction = Field(
        description="The decay of the moving average of the weights. Samples are drawn with that average."
    )
    clip_norm: Real = Field(gt=0, description="The largest norm that a gradient may have.")
    flip: bool = Field(description="Whether to mirror half of the images.")
    seed: Seed = Field(description="The seed of the first weights, the order of the data and the training noise.")
    precision: Precision = Field(description="The arithmetic of training alone. By default it is precision.")
    steps: Whole = Field(
        ge=0, lt=10**8, description="The number of training steps. A larger number continues a finished run."
    )
    micro_batch: Count | None = Field(description="The number of images in memory at once. By default it is what fits.")
    checkpoint_minutes: Real = Field(ge=0, description="The number of minutes between checkpoints.")
    preview_every: Whole = Field(ge=0, description="The number of steps between grids of samples. 0 draws none.")
    keep_at: Axis[Count] | None = Field(
        description="Steps whose checkpoints are kept, so that you can score them later. It takes a list."
    )
    score_every: Whole = Field(ge=0, description="Measure FID and IS after every so many steps. 0 never does.")
    score_w: Axis[Weight] = Field(description="The guidance weights of those scores. It takes a list.")
    score_samples: Count | None = Field(
        ge=2,
        le=1_000_000,
        description="The number of samples behind each of those scores. By default it is num_samples, up to 10,000.",
    )
    wandb: str | None = Field(description="The Weights & Biases project to log to. By default nothing is sent.")

    @property
    def scored_steps(self) -> list[int]:
        """Those at which training pauses to be scored."""
        return [*range(self.score_every, self.steps, self.score_every), self.steps] if self.score_every else []

    @property
    def kept_steps(self) -> set[int]:
        """Those whose checkpoints are never pruned."""
        return {step for step in [*(self.keep_at or []), *self.scored_steps, self.steps] if step <= self.steps}


class StudentOptions(Section):
    steps: Count | None = Field(
        lt=10**8, description="The number of steps that the student is trained for. By default a ninth of train.steps."
    )
    learning_rate: Real | None = Field(
        gt=0, description="Its learning rate. By default it is the one at which the model's training ended."
    )

    def steps_after(self, teachers_steps: int) -> int:
        return self.steps or max(1, teachers_steps // 9)


CLASSIFIERS_OWN = ("channels", "blocks", "steps", "batch_size", "learning_rate", "weight_decay")
"""The keys of `model` and `train` that the noisy classifier has under `classifier`."""
