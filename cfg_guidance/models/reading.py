"""The keys that say what a file of weights does not."""

from typing import Literal, Self

from pydantic import Field

from cfg_guidance.runtime.fields import Count, ModelLocation, Section


class AdmFlags(Section):
    """What a guided-diffusion file does not say of itself. It is known for the released 64 and 128 px ones."""

    schedule: Literal["cosine", "linear"] | None = Field(description="a guided-diffusion file's noise_schedule")
    new_order: bool | None = Field(description="its use_new_attention_order")
    head_channels: Count | None = Field(description="its num_head_channels")
    heads: Count | None = Field(description="its num_heads, if it has no num_head_channels")


class GuideFile(Section):
    format: Literal["dit", "sit"] | None = Field(description="as format=, for a guide that differs from the model")
    null_class: bool | None = Field(description="as null_class=, for a guide that differs from the model")
    heads: Count | None = Field(description="attention heads of a guide that is a DiT or SiT of an unusual width")


class FileKeys(Section):
    adm: AdmFlags
    guide_file: GuideFile
    format: Literal["dit", "sit"] | None = Field(description="dit or sit, whose files look alike")
    null_class: bool | None = Field(description="whether the last class row of a model from elsewhere is the null one")
    vae: ModelLocation | None = Field(description="the autoencoder of a model of latents; by default the published one")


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
