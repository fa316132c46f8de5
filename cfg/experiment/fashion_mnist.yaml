# @package _global_
# Zalando's 60,000 garments: minutes on a GPU, hours on a CPU.
defaults:
  - override /extractor: classifier
  - override /recipe: modern

data: {public: fashion_mnist, resolution: 28, channels: 1}
model: {channels: 32, multipliers: [1, 2, 2], blocks: 1, attention: [7], head_channels: 32, dropout: 0.0}
# The rate and the warm-up are for recipe=paper.
train: {steps: 4000, batch_size: 128, learning_rate: 1.0e-3, warmup: 200, flip: false, preview_every: 1000}
T: 64
num_samples: 2000
