"""Small random files in the formats of NVlabs/edm2, written without its code."""

import math
import pickle
import sys
import types
from unittest import mock

import numpy as np
import torch
from torch import nn

SOURCE = "raise SystemExit('the source in a pickle was run')"
VAE_NAME = "stabilityai/sd-vae-ft-mse"
LATENT_SCALE = np.float32(0.5) / np.float32([4.17, 4.62, 3.71, 3.28])
LATENT_BIAS = -np.float32([5.81, 3.25, 0.12, -2.15]) * LATENT_SCALE


class EasyDict(dict):
    __module__ = "dnnlib.util"


def _reconstruct_persistent_obj(record):
    raise AssertionError("only its name is meant to be used")


_reconstruct_persistent_obj.__module__ = "torch_utils.persistence"


class Persistent(nn.Module):
    """Pickles as one of EDM2's objects of that class does."""

    def __init__(self, class_name, /, **attributes):
        super().__init__()
        self.class_name = class_name
        for name, value in attributes.items():
            setattr(self, name, value)

    def __reduce__(self):
        state = dict(vars(self), _init_args=(), _init_kwargs={})
        record = {"type": "class", "version": 6, "module_src": SOURCE, "class_name": state.pop("class_name")}
        return _reconstruct_persistent_obj, (record | {"state": state},)


def edm2_content(*, resolution=8, image_channels=3, classes=4, seed=0, latent=False, channels=8):
    """Two levels of one block each, with attention in the lower one, in two heads."""
    generator, wide, low = torch.Generator().manual_seed(seed), 2 * channels, resolution // 2

    def layer(*shape):
        return Persistent("MPConv", out_channels=shape[0], weight=nn.Parameter(torch.randn(shape, generator=generator)))

    def gain():
        return nn.Parameter(0.5 + torch.rand((), generator=generator) / 2)

    def fourier(count):
        module = Persistent("MPFourier")
        module.register_buffer("freqs", 2 * math.pi * torch.randn(count, generator=generator))
        module.register_buffer("phases", 2 * math.pi * torch.rand(count, generator=generator))
        return module

    def block(flavor, inputs, outputs, resample="keep", heads=0):
        return Persistent(
            "Block",
            out_channels=outputs,
            flavor=flavor,
            resample_filter=[1, 1],
            resample_mode=resample,
            num_heads=heads,
            dropout=0.0,
            res_balance=0.3,
            attn_balance=0.3,
            clip_act=256,
            emb_gain=gain(),
            conv_res0=layer(outputs, outputs if flavor == "enc" else inputs, 3, 3),
            emb_linear=layer(outputs, wide),
            conv_res1=layer(outputs, outputs, 3, 3),
            conv_skip=layer(outputs, inputs, 1, 1) if inputs != outputs else None,
            attn_qkv=layer(3 * outputs, outputs, 1, 1) if heads else None,
            attn_proj=layer(outputs, outputs, 1, 1) if heads else None,
        )

    upper, lower = f"{resolution}x{resolution}", f"{low}x{low}"
    encoding = {
        f"{upper}_conv": layer(channels, image_channels + 1, 3, 3),
        f"{upper}_block0": block("enc", channels, channels),
        f"{lower}_down": block("enc", channels, channels, "down"),
        f"{lower}_block0": block("enc", channels, wide, heads=2),
    }
    decoding = {
        f"{lower}_in0": block("dec", wide, wide, heads=2),
        f"{lower}_in1": block("dec", wide, wide),
        f"{lower}_block0": block("dec", 2 * wide, wide, heads=2),
        f"{lower}_block1": block("dec", wide + channels, wide, heads=2),
        f"{upper}_up": block("dec", wide, wide, "up"),
        f"{upper}_block0": block("dec", wide + channels, channels),
        f"{upper}_block1": block("dec", 2 * channels, channels),
    }
    unet = Persistent(
        "UNet",
        label_balance=0.5,
        concat_balance=0.5,
        out_gain=gain(),
        emb_fourier=fourier(channels),
        emb_noise=layer(wide, channels),
        emb_label=layer(wide, classes) if classes else None,
        enc=nn.ModuleDict(encoding),
        dec=nn.ModuleDict(decoding),
        out_conv=layer(image_channels, channels, 3, 3),
    )
    network = Persistent(
        "Precond",
        img_resolution=resolution,
        img_channels=image_channels,
        label_dim=classes,
        use_fp16=True,
        sigma_data=0.5,
        unet=unet,
        logvar_fourier=fourier(8),
        logvar_linear=layer(1, 8),
    )
    scale, bias = (np.resize(each, image_channels) for each in (LATENT_SCALE, LATENT_BIAS))
    vae = Persistent("StabilityVAEEncoder", vae_name=VAE_NAME, scale=scale, bias=bias, batch_size=8, _vae=None)
    return EasyDict(
        encoder=vae if latent else Persistent("StandardRGBEncoder"),
        dataset_kwargs=EasyDict(class_name="training.dataset.ImageFolderDataset", path="a.zip", use_labels=classes > 0),
        loss_fn=Persistent("EDM2Loss", P_mean=-0.4, P_std=1.0, sigma_data=0.5),
        ema=network.eval().requires_grad_(False).half(),
    )


def write_pickle(path, content, protocol=4):
    """pickle checks that each name can be imported, so EDM2's modules seem to exist while it writes."""
    ours = types.SimpleNamespace(EasyDict=EasyDict, _reconstruct_persistent_obj=_reconstruct_persistent_obj)
    names = ["dnnlib", "dnnlib.util", "torch_utils", "torch_utils.persistence"]
    with mock.patch.dict(sys.modules, dict.fromkeys(names, ours)):
        path.write_bytes(pickle.dumps(content, protocol))
    return path


def write_edm2(path, *, resolution=8, image_channels=3, classes=4, seed=0, latent=False, channels=8):
    shape = {"resolution": resolution, "image_channels": image_channels, "classes": classes, "channels": channels}
    return write_pickle(path, edm2_content(seed=seed, latent=latent, **shape))


def write_edm2_reference(path, fid=None, fd_dinov2=None, num_images=1000):
    """Each metric is a mean and a covariance, or None to leave it out."""
    content = {"num_images": num_images}
    for name, moments in {"fid": fid, "fd_dinov2": fd_dinov2}.items():
        if moments is not None:
            content[name] = {"mu": np.asarray(moments[0], np.float64), "sigma": np.asarray(moments[1], np.float64)}
    return write_pickle(path, content)
