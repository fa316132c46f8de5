# @package _global_
# Your own images. settings/own_data.py chooses the keys below for them and for the machine, and a run keeps its choice.
# These values are those for colour photographs on a small CPU.
defaults:
  - override /extractor: classifier
  - override /recipe: modern
  - override /sampler: sde2m

data: {resolution: 16, channels: 3}
model: {channels: 24, multipliers: [1, 2, 2], blocks: 1, attention: [], head_channels: 24, dropout: 0.0}
# The rate and the warm-up are for recipe=paper. Images are not mirrored, since they may hold writing.
train: {steps: 1500, batch_size: 64, learning_rate: 2.0e-3, warmup: 100, flip: false, preview_every: 500}
table: {values: [0.1], w: [0, 0.3, 1, 2, 4]}
T: 16
num_samples: 640
