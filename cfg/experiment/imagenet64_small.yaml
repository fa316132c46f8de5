# @package _global_
# Any folder of class folders at 64 px, on one GPU, in minutes a model.
# So short a training needs the modern recipe. The rate and the warm-up below are for recipe=paper.
defaults:
  - override /recipe: modern

data: {resolution: 64}
model: {channels: 64, multipliers: [1, 2, 3, 4], blocks: 1, attention: [16, 8]}
train: {steps: 3000, batch_size: 256, learning_rate: 1.0e-3, warmup: 200, preview_every: 1000}
T: 64
num_samples: 2000
