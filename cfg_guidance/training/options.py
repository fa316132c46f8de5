"""The `train.*` keys."""

from pydantic import Field

from cfg_guidance.runtime.fields import Axis, Count, Fraction, Precision, Real, Section, Seed, Weight, Whole


class TrainOptions(Section):
    batch_size: Count = Field(le=2**20, description="images an optimiser step, whatever the memory")
    learning_rate: Real = Field(gt=0, description="the optimiser's rate, constant after the warm-up")
    weight_decay: Real = Field(default=0.0, ge=0, description="AdamW's decoupled weight decay; the paper has none")
    warmup: Whole = Field(ge=0, description="steps of linear warm-up")
    ema: Fraction = Field(description="decay of the averaged weights, which are the ones sampled")
    clip_norm: Real = Field(gt=0, description="largest gradient norm")
    flip: bool = Field(description="mirror half of the images")
    seed: Seed = Field(description="seed of the initial weights, the data order and the training noise")
    precision: Precision = Field(description="as precision, for training alone")
    steps: Whole = Field(ge=0, lt=10**8, description="optimiser steps; a larger number continues a finished run")
    micro_batch: Count | None = Field(description="images in memory at once; null picks what fits")
    checkpoint_minutes: Real = Field(ge=0, description="time between checkpoints")
    preview_every: Whole = Field(ge=0, description="steps between sample grids; 0 for none")
    keep_at: Axis[Count] | None = Field(description="steps whose checkpoints are kept, to score later; takes a list")
    score_every: Whole = Field(ge=0, description="steps between scorings while training; 0 for none")
    score_w: Axis[Weight] = Field(description="the w of those scorings; takes a list")
    score_samples: Count | None = Field(
        ge=2, le=1_000_000, description="their number of samples; null is num_samples, up to 10,000"
    )
    wandb: str | None = Field(description="the Weights & Biases project to log to; null for none")

    @property
    def scored_steps(self) -> list[int]:
        """Those at which training pauses to be scored."""
        return [*range(self.score_every, self.steps, self.score_every), self.steps] if self.score_every else []

    @property
    def kept_steps(self) -> set[int]:
        """Those whose checkpoints are never pruned."""
        return {step for step in [*(self.keep_at or []), *self.scored_steps, self.steps] if step <= self.steps}


CLASSIFIERS_OWN = ("channels", "blocks", "steps", "batch_size", "learning_rate", "weight_decay")
"""The keys of `model` and `train` that the noisy classifier has under `classifier`."""
