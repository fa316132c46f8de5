# ADM's U-Net. Each experiment gives its sizes.
_target_: cfg_guidance.networks.unet.UNet
channels: ???
multipliers: ???
blocks: ???
attention: ???
head_channels: 64
heads: null
dropout: 0.1
groups: null
