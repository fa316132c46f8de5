"""Small random models in the forms that other projects publish."""

from pathlib import Path

import diffusers
import torch
from dit_files import original_state
from edm2_files import write_edm2
from helpers import perturb, write_classes

import cfg_guidance
from cfg_guidance.components.catalogue import PACKAGED

SMALL = {"norm_num_groups": 4, "layers_per_block": 1}
QUICK = "T=3 num_samples=20 device=cpu precision=fp32 reference=real extractor=classifier"


def small_unet(seed=0, **config):
    torch.manual_seed(seed)
    blocks = {"down_block_types": ["DownBlock2D", "AttnDownBlock2D"], "up_block_types": ["AttnUpBlock2D", "UpBlock2D"]}
    sizes = {"sample_size": 8, "block_out_channels": [8, 8], **blocks, **SMALL}
    return perturb(diffusers.UNet2DModel(**sizes | config), seed).eval()


def small_vae(seed=0, levels=4, **config):
    torch.manual_seed(seed)
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * levels, "up_block_types": ["UpDecoderBlock2D"] * levels}
    return diffusers.AutoencoderKL(block_out_channels=[4] * levels, **blocks, **SMALL, **config).eval()


def save_pipeline(folder, scheduler=None, **parts):
    for name, part in (parts | {"scheduler": scheduler or diffusers.DDPMScheduler()}).items():
        part.save_pretrained(f"{folder}/{name}")
    return folder


def write_dit(path, **sizes):
    """Of 4 classes and 16 px, with 2 heads. Its autoencoder goes in ./vae."""
    torch.save(original_state(**{"side": 2, "patch": 1} | sizes), path)
    small_vae().save_pretrained("vae")
    return f"checkpoint={path} model.heads=2 vae=vae"


def loaded(family, **keys):
    """The model that `write_family` named, and its guide's path if it has one."""
    given = dict(word.split("=") for word in family.split())
    given = {key: {"true": True, "2": 2}.get(value, value) for key, value in given.items()}
    guide = given.pop("guide", None)
    return cfg_guidance.load(**given, **keys), guide


def drawn_in_every_way(family, **keys):
    """Samples by each sampler, by each rule, and by two variants."""
    model, guide = loaded(family, T=4, num_samples=2, w=0.5, **keys)
    samplers = [name for name in PACKAGED.names("sampler") if name != "learned_variance" or "format=dit" in family]
    drawn = [model.sample(sampler=name, guide=guide) for name in samplers]
    rules = ["schedule", "cfgpp", "icg", "diffusers"]
    drawn += [model.sample(guidance=name, guide=None if name == "icg" else guide) for name in rules]
    variants = [{"apg": {"eta": 0}}, {"compose": ["1:2", "2:1"]}]
    return drawn + [model.sample(guide=guide, **variant) for variant in variants]


def write_family(name):
    """The keys that name a model of four classes that can be guided, with its real images in ./real."""
    write_classes("real", "abcd", side=16 if name in ("dit", "sit") else 8)
    if name == "edm2":
        write_edm2(Path("model.pkl"))
        write_edm2(Path("uncond.pkl"), classes=0, seed=1, channels=4)
        return "checkpoint=model.pkl guide=uncond.pkl"
    if name == "unet":
        return f"checkpoint={save_pipeline('model', unet=small_unet(num_class_embeds=5))} null_class=true"
    return f"{write_dit('model.pt')} format={name}"
