"""What is known of the presets' files before they are downloaded, so that settings and plans need none of them."""

import re
from pathlib import Path

from cfg_guidance.components.catalogue import PACKAGED
from cfg_guidance.models.definition import Definition
from cfg_guidance.models.dit_weights import DitWeights
from cfg_guidance.models.edm2_weights import Edm2Weights
from cfg_guidance.models.families import VAE_FACTOR, dit_model, edm2_model
from cfg_guidance.models.fetching import LICENCES
from cfg_guidance.models.pretrained import Pretrained, own_ancestral
from cfg_guidance.models.reading import Reading
from cfg_guidance.networks.architecture import Architecture, Blueprint
from cfg_guidance.runtime.fields import name_of
from cfg_guidance.store.classes import IMAGENET_CLASSES

EDM2_CHANNELS = {"xs": 128, "s": 192, "m": 256, "l": 320, "xl": 384, "xxl": 448}


def outline_of(address: str, reading: Reading) -> Pretrained | None:
    """The model without its weights. None if the address is not that of a released file."""
    name = name_of(address)
    if not address.startswith(tuple(LICENCES)):
        return None
    if found := re.fullmatch(rf"edm2-img64-({'|'.join(EDM2_CHANNELS)})-\d+-[\d.]+pkl", name):
        sizes = {"channels": EDM2_CHANNELS[found[1]], "multipliers": [1, 2, 3, 4], "blocks": 3, "attention": [16, 8]}
        sizes = PACKAGED.component("model", "edm2").parameters | sizes | {"head_channels": 64}
        return edm2_model(Path(name), Edm2Weights(sizes, (3, 64, 64), IMAGENET_CLASSES, 0.5, {}, None))
    if found := re.fullmatch(r"[DS]iT-XL-2-(256|512)(x\d+)?\.pt", name):
        sizes = PACKAGED.component("model", "dit").parameters | {"width": 1152, "depth": 28, "heads": 16, "patch": 2}
        side = int(found[1]) // VAE_FACTOR
        return dit_model(Path(name), DitWeights(sizes, (4, side, side), IMAGENET_CLASSES + 1, True, {}), reading, {})
    if name == "64x64_diffusion.pt":
        model = Architecture(
            channels=192,
            multipliers=[1, 2, 3, 4],
            blocks=3,
            attention=[32, 16, 8],
            head_channels=64,
            heads=None,
            dropout=0,
        )
        shape = {"resolution": 64, "channels": 3, "classes": IMAGENET_CLASSES}
        definition = Definition.of_blueprint(Blueprint(network="unet", schedule="cosine", model=model, **shape), True)
        return Pretrained.foreign(Path(name), definition, {}, own_ancestral(True), has_null=False)
    return None
