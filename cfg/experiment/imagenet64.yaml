# @package _global_
# The paper's Table 1. Tables list their departures from this file, so it spells out the whole protocol.
paper_table: 1
data: {resolution: 64, channels: 3, resize: area, upright: false, alpha: drop}
model:
  channels: 192
  multipliers: [1, 2, 3, 4]
  blocks: 3
  attention: [32, 16, 8]
  head_channels: 64
  heads: null
  dropout: 0.1
  groups: 32
train:
  steps: 400000
  batch_size: 2048
  learning_rate: 3.0e-4
  weight_decay: 0
  warmup: 10000
  decay: false
  ema: 0.9999
  clip_norm: 1.0
  flip: true
# Table 12 of Dhariwal & Nichol, arXiv 2105.05233.
classifier: {channels: 128, blocks: 4, steps: 300000, batch_size: 1024, learning_rate: 6.0e-4, weight_decay: 0.2}
guidance: cfg
sampler: ancestral
T: 256  # The paper does not state it for this table.
v: 0.3
num_samples: 50000
class_shares: even
