# @package _global_
# DiT-XL/2 on ImageNet at 256 px.
checkpoint: https://dl.fbaipublicfiles.com/DiT/models/DiT-XL-2-256x256.pt
format: dit
vae: stabilityai/sd-vae-ft-ema
reference: https://openaipublic.blob.core.windows.net/diffusion/jul-2021/ref_batches/imagenet/256/VIRTUAL_imagenet256_labeled.npz
data: {resolution: 256}
guided_channels: 3
sampler: learned_variance
T: 250
num_samples: 50000
