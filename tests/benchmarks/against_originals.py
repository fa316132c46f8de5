"""`make bench-public`: `cfg sample` from DiT-XL/2 and EDM2-S with random weights, beside the code that users have.

DiT's peer is diffusers' own. EDM2's is its authors' code, which is not ours to ship: `edm2=<a clone of NVlabs/edm2>`
names it. `dit` or `edm2=` runs that model, and other words are cfg's own, such as `sample_batch=`.
"""

import math
import pickle
import sys
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from dit_files import original_state
from helpers import settings_for
from public_models import small_vae
from side_by_side import apart, command, peaks, race, sample_from, show

from cfg_guidance.runtime import memory
from cfg_guidance.runtime.device import choose_hardware
from cfg_guidance.workflows.parts import opener_of

CONTENDERS = STOCK, *TUNED, OURS = "peer stock, fp32", "peer tuned, eager", "peer tuned, compiled", "cfg"
CLASSES = 1000


class Peer(torch.nn.Module):
    """Tuned is in our precision, with channels last if it convolves, and compiled as a whole."""

    null_label, compiled = CLASSES, False

    def __init__(self, contender, hardware, clone):
        super().__init__()
        self.device = hardware.device
        self.dtype = torch.bfloat16 if hardware.bf16 and contender != STOCK else torch.float32
        self.layout = torch.contiguous_format if contender == STOCK else torch.channels_last
        with self.device:
            self.network = self.build(clone).eval().requires_grad_(False).to(memory_format=self.layout)
        if "compiled" in contender:
            self.compile_whole()

    def compile_whole(self):
        self.network.compile(dynamic=False)


class Dit(Peer):
    """Guided, with both predictions in one batch."""

    image_shape, w = (4, 32, 32), 0.5

    @staticmethod
    def write(scratch, clone):
        torch.save(original_state(side=32, classes=CLASSES, width=1152, depth=28), scratch / "dit.pt")
        small_vae().save_pretrained(scratch / "vae")  # No batch gets as far as decoding.
        return f"checkpoint={scratch}/dit.pt format=dit vae={scratch}/vae"

    def build(self, clone):
        from diffusers import DiTTransformer2DModel

        return torch.nn.Module.to(DiTTransformer2DModel(out_channels=8), self.dtype)

    def forward(self, z, logsnr, c):
        return self.network(z.to(self.dtype), 1000 * (-logsnr).sigmoid(), c).sample[:, :4].float()


class Edm2(Peer):
    """Unguided, since a guide is one more network of the same kind."""

    image_shape, w = (3, 64, 64), 0

    @staticmethod
    def whole(clone):
        sys.path.insert(0, clone)
        from training.networks_edm2 import Precond

        network = Precond(64, 3, CLASSES, model_channels=192).requires_grad_(False)
        for name, weight in network.named_parameters():
            if name.endswith("gain"):  # They start at zero, and a GPU multiplies zeros faster.
                weight.fill_(0.5)
        return network

    @classmethod
    def write(cls, scratch, clone):
        (scratch / "edm2.pkl").write_bytes(pickle.dumps({"ema": cls.whole(clone).half()}))
        return f"checkpoint={scratch}/edm2.pkl"

    def build(self, clone):
        return self.whole(clone).unet  # It computes in the precision of its input.

    def compile_whole(self):
        """Its calls of NumPy would break the graph, and leave most of it uncompiled."""
        code = sys.modules["training.networks_edm2"]
        ways = {"keep": lambda x: x, "down": torch.nn.AvgPool2d(2), "up": torch.nn.Upsample(scale_factor=2)}
        code.np, code.resample = math, lambda x, f, mode: ways[mode](x)
        super().compile_whole()

    def forward(self, z, logsnr, c):
        z = z.to(self.dtype, memory_format=self.layout)
        return self.network(z, -logsnr / 8, F.one_hot(c, CLASSES).float()).float()


def sampling(contender, peer, line, hardware, batch, scratch, clone, clock):
    with clock.at_each_sampling_step():
        if contender == OURS:
            command(f"sample {line} w={peer.w} num_samples=50000 sample_batch={batch} out={scratch}/x.npz")
        sample_from(peer(contender, hardware, clone), batch if peer.w else 2 * batch, peer.w)  # As cfg does.


def sizes(line, hardware):
    """The operations in a pass, and the batch that cfg chooses."""
    settings = settings_for(line, "sample")
    model = opener_of(settings).open("checkpoint", settings.checkpoint, "unet").definition
    return model.operations, memory.sample_batch(model.footprint, hardware, 2**16, settings.sample_batch)


def main(scratch):
    clone = next((word.removeprefix("edm2=") for word in sys.argv if word.startswith("edm2=")), None)
    peers = [Dit] * ("dit" in sys.argv or not clone) + [Edm2] * bool(clone)
    keys = " ".join(word for word in sys.argv[1:] if word not in ("dit", f"edm2={clone}"))
    settings = settings_for(keys, "sample")
    hardware = choose_hardware(settings.device, settings.precision, settings.compile)
    convolution, product = apart(peaks, hardware)
    print(f"On {hardware.name}, {hardware.precision}, torch {torch.__version__}. ", end="")
    print(f"Peak: convolution {convolution / 1e12:.3g} TFLOP/s, matrix product {product / 1e12:.3g}", flush=True)
    for peer in peers:
        line = f"{apart(peer.write, scratch, clone)} {keys} runs_dir={scratch}/runs"
        operations, batch = apart(sizes, line, hardware)
        results = race(sampling, CONTENDERS, hardware.device, peer, line, hardware, batch, scratch, clone)
        title = f"{peer.__name__}, {operations / 1e9:.0f} GFLOP, {2 * batch} rows"
        at_peak = (product if peer is Dit else convolution) / operations
        show(title, "passes/s", 2 * batch, results, STOCK, TUNED, at_peak)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
