# EDM2's magnitude-preserving U-Net (Karras et al. 2024), at a size for 8 to 32 px on a CPU.
# EDM2-S has channels 192, multipliers [1,2,3,4], blocks 3, attention [16,8] and head_channels 64.
# The weights have unit magnitude, so they need a large learning rate: EDM2-S was trained at 0.01.
_target_: cfg_guidance.networks.edm2.Edm2UNet
channels: 32
multipliers: [1, 2]
blocks: 1
attention: []
head_channels: 32
dropout: 0.0
