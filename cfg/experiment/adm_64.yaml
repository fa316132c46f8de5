# @package _global_
# ADM on ImageNet at 64 px, unguided: the baseline of the paper's Table 1. It has no null class.
checkpoint: https://openaipublic.blob.core.windows.net/diffusion/jul-2021/64x64_diffusion.pt
reference: https://openaipublic.blob.core.windows.net/diffusion/jul-2021/ref_batches/imagenet/64/VIRTUAL_imagenet64_labeled.npz
data: {resolution: 64}
sampler: learned_variance
T: 250
clip: true
num_samples: 50000
