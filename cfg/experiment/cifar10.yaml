# @package _global_
# CIFAR-10 under the paper's protocol. The paper has no such experiment, so the sizes are ours.
data: {public: cifar10, resolution: 32}
model: {channels: 128, multipliers: [1, 2, 2, 2], blocks: 3, attention: [16, 8], dropout: 0.3}
train: {steps: 200000, batch_size: 128, learning_rate: 2.0e-4, warmup: 1000}
