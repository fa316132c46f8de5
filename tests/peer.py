"""diffusers' UNet2DModel in our architecture: an independent oracle, and the speed peer."""

import math

import torch
from diffusers import UNet2DModel
from diffusers.models.attention_processor import Attention
from diffusers.models.resnet import ResnetBlock2D

from cfg_guidance.networks.architecture import Architecture


def peer_of(recipe):
    model, data = Architecture(**recipe.model.parameters), recipe.data
    widths = [model.channels * multiplier for multiplier in model.multipliers]
    attends = [data.resolution >> level in model.attention for level in range(len(widths))]
    peer = UNet2DModel(
        sample_size=data.resolution,
        in_channels=data.channels,
        out_channels=data.channels,
        down_block_types=["AttnDownBlock2D" if yes else "ResnetDownsampleBlock2D" for yes in attends],
        up_block_types=["AttnUpBlock2D" if yes else "ResnetUpsampleBlock2D" for yes in reversed(attends)],
        block_out_channels=widths,
        layers_per_block=model.blocks,
        attention_head_dim=model.head_channels,
        resnet_time_scale_shift="scale_shift",
        downsample_type="resnet",
        upsample_type="resnet",
        norm_num_groups=model.norm_groups,
        attn_norm_num_groups=model.norm_groups,
        num_class_embeds=data.classes + 1,
        dropout=model.dropout,
    )
    if model.heads:  # diffusers can fix only the width of a head.
        for layer in peer.modules():
            if isinstance(layer, Attention):
                layer.heads = model.heads
    return peer


def as_model(peer):
    """(z, λ, c) → ε"""
    return lambda z, logsnr, c: peer(z, 2000 / math.pi * torch.atan(torch.exp(-logsnr / 2)), c).sample


def copy_weights(ours, peer):
    blocks = [*ours.encoder, *ours.middle, *ours.decoder]
    theirs = [layer for part in (peer.down_blocks, peer.mid_block, peer.up_blocks) for layer in part.modules()]
    pairs = [
        (ours.embedding.time[0], peer.time_embedding.linear_1),
        (ours.embedding.time[2], peer.time_embedding.linear_2),
        (ours.embedding.label, peer.class_embedding),
        (ours.stem, peer.conv_in),
        (ours.head.norm, peer.conv_norm_out),
        (ours.head.conv, peer.conv_out),
    ]
    names = {"modulation": "time_emb_proj", "shortcut": "conv_shortcut"}
    for block, other in zip(blocks, [layer for layer in theirs if isinstance(layer, ResnetBlock2D)], strict=True):
        for name, layer in block.residual.named_children():
            if layer.state_dict():
                pairs.append((layer, getattr(other, names.get(name, name))))
    attentions = [block.attention for block in blocks if block.attention.state_dict()]
    for mine, other in zip(attentions, [layer for layer in theirs if isinstance(layer, Attention)], strict=True):
        pairs += [(mine.norm, other.group_norm), (mine.out, other.to_out[0])]
        for i, projection in enumerate([other.to_q, other.to_k, other.to_v]):
            projection.load_state_dict({name: value.chunk(3)[i] for name, value in mine.qkv.state_dict().items()})
    for mine, other in pairs:
        other.load_state_dict(mine.state_dict())


class Peer(torch.nn.Module):
    """Stock is eager, in fp16 on a GPU and fp32 on a CPU. Tuned takes our precision and channels-last."""

    def __init__(self, recipe, hardware, *, tuned, compiled, training):
        super().__init__()
        self.unet, self.compiled = peer_of(recipe).to(hardware.device), False
        self.device, self.null_label = hardware.device, recipe.data.classes
        self.image_shape = (recipe.data.channels, recipe.data.resolution, recipe.data.resolution)
        if tuned:
            self.dtype = torch.bfloat16 if hardware.bf16 else torch.float32
            self.unet.to(memory_format=torch.channels_last)
        else:
            self.dtype = torch.float16 if hardware.device.type == "cuda" else torch.float32
        torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 1024
        for block in self.unet.modules():
            if compiled and isinstance(block, ResnetBlock2D | Attention):
                block.compile(dynamic=False)
        self.train(training)
        if not training:
            torch.nn.Module.to(self.unet, self.dtype)

    def forward(self, z, logsnr, c):
        mixed = self.training and self.dtype != torch.float32
        with torch.autocast(z.device.type, self.dtype, enabled=mixed):
            return as_model(self.unet)(z if self.training else z.to(self.dtype), logsnr, c).float()
