# The diffusion transformer of DiT and SiT, at a size for 8×8 to 32×32 images on a CPU.
# DiT-XL/2 and SiT-XL/2 have width 1152, depth 28, heads 16 and patch 2.
_target_: cfg_guidance.networks.dit.DiT
width: 128
depth: 4
heads: 4
patch: 2
mlp_ratio: 4.0
# diffusers' port of DiT differs in these two: it has 127 and 1.0e-5.
time_divisor: 128
mlp_norm_eps: 1.0e-6
