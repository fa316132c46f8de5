# @package _global_
# SiT-XL/2 on ImageNet at 256 px.
checkpoint: https://www.dl.dropboxusercontent.com/scl/fi/as9oeomcbub47de5g4be0/SiT-XL-2-256.pt?rlkey=uxzxmpicu46coq3msb17b9ofa&dl=0
format: sit
vae: stabilityai/sd-vae-ft-ema
reference: https://openaipublic.blob.core.windows.net/diffusion/jul-2021/ref_batches/imagenet/256/VIRTUAL_imagenet256_labeled.npz
data: {resolution: 256}
guided_channels: 3
sampler: euler_maruyama
T: 250
num_samples: 50000
