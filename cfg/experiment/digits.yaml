# @package _global_
# scikit-learn's 1,797 handwritten digits: the whole table in minutes on two cores, with nothing to download.
defaults:
  - override /extractor: classifier

data: {public: digits, resolution: 8, channels: 1}
model: {channels: 16, multipliers: [1, 1], blocks: 1, attention: [], head_channels: 16, dropout: 0.0}
train: {steps: 1000, batch_size: 64, learning_rate: 2.0e-2, warmup: 100, decay: true, flip: false, preview_every: 500}
tuned_width: 16  # A wider U-Net would not learn at that rate, so its default is smaller in proportion.
T: 24
num_samples: 1000
