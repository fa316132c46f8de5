# @package _global_
# The paper recipe's FID from fewer images (docs/recipes.md).
# Stored runs know these values by this file's name, so other values need another file.
objective: v_normal
optimizer: muon
train:
  learning_rate: 0.03
  # Muon's rate needs no scaling with the width. Through the warm-up, it goes as √(batch size / step).
  warmup: ${train.batch_size}
  decay: true
