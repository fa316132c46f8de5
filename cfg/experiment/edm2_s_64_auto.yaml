# @package _global_
# EDM2-S on ImageNet at 64 px with autoguidance. Its authors take a shorter moving average for that.
checkpoint: https://nvlabs-fi-cdn.nvidia.com/edm2/posthoc-reconstructions/edm2-img64-s-1073741-0.045.pkl
guidance: auto
guide: https://nvlabs-fi-cdn.nvidia.com/edm2/posthoc-reconstructions/edm2-img64-xs-0134217-0.110.pkl
reference: https://nvlabs-fi-cdn.nvidia.com/edm2/dataset-refs/img64.pkl
data: {resolution: 64}
sampler: heun
T: 32
clip: false
num_samples: 50000
