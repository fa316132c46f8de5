# @package _global_
# EDM2-S on ImageNet at 64 px, unguided. It has no null class, so its table is the row w = 0.
checkpoint: https://nvlabs-fi-cdn.nvidia.com/edm2/posthoc-reconstructions/edm2-img64-s-1073741-0.075.pkl
reference: https://nvlabs-fi-cdn.nvidia.com/edm2/dataset-refs/img64.pkl
data: {resolution: 64}
sampler: heun
T: 32
clip: false
num_samples: 50000
