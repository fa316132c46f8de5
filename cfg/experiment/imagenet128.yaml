# @package _global_
# The paper's Table 2. Tables list their departures from this file, so it spells out the whole protocol.
defaults:
  - override /table: table2

paper_table: 2
data: {resolution: 128, channels: 3, resize: area, upright: false, alpha: drop}
model:
  channels: 256
  multipliers: [1, 1, 2, 3, 4]
  blocks: 2
  attention: [32, 16, 8]
  heads: 4
  dropout: 0.0
  groups: 32
p_uncond: 0.1  # The paper does not state it for this table.
train:
  steps: 2700000
  batch_size: 256
  learning_rate: 1.0e-4
  weight_decay: 0
  warmup: 1000
  decay: false
  ema: 0.9999
  clip_norm: 1.0
  flip: true
# Table 12 of Dhariwal & Nichol, arXiv 2105.05233.
classifier: {channels: 128, blocks: 2, steps: 300000, batch_size: 256, learning_rate: 3.0e-4, weight_decay: 0.05}
guidance: cfg
sampler: ancestral
v: 0.2
num_samples: 50000
class_shares: even
