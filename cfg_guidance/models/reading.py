"""The keys that say what a file of weights does not."""

from typing import Literal, Self

from pydantic import Field

from cfg_guidance.runtime.fields import Count, ModelLocation, Section


class AdmFlags(Section):
    """What a guided-diffusion file does not say of itself. It is known for the released 64 and 128 px ones."""

    schedule: Literal["cosine", "linear"] | None = Field(
        description="The noise_schedule that a guided-diffusion file was trained with."
    )
    new_order: bool | None = Field(description="That file's use_new_attention_order.")
    head_channels: Count | None = Field(description="That file's num_head_channels.")
    heads: Count | None = Field(description="That file's num_heads, if it has no num_head_channels.")


class GuideFile(Section):
    format: Literal["dit", "sit"] | None = Field(description="The guide's format, if it differs from the model's.")
    null_class: bool | None = Field(description="The guide's null_class, if it differs from the model's.")
    heads: Count | None = Field(
        description="The number of attention heads, for a DiT or SiT guide of an unusual width."
    )


class FileKeys(Section):
    adm: AdmFlags
    guide_file: GuideFile
    format: Literal["dit", "sit"] | None = Field(
        description="dit or sit. Their files look alike, so cfg cannot tell which it has."
    )
    null_class: bool | None = Field(description="Whether the last of a model's class embeddings stands for no class.")
    vae: ModelLocation | None = Field(
        description="The autoencoder of a model of latents. By default it is the published one."
    )


class Reading(FileKeys):
    resolution: Count | None
    """For a guided-diffusion file that is not a released one."""
    heads: Count | None
    """For a DiT of an unusual width."""
    is_guide: bool = False

    def of_guide(self) -> Self:
        """A guide is like its model unless something says otherwise, but it is usually narrower."""
        own = self.guide_file
        null_class = self.null_class if own.null_class is None else own.null_class
        return self.model_copy(update={"is_guide": True, "heads": own.heads, "null_class": null_class})
