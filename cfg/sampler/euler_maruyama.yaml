# SiT's: stochastic, of first order, and evenly spaced in a flow's time.
_target_: cfg_guidance.diffusion.samplers.euler_maruyama.euler_maruyama
_levels_: cfg_guidance.diffusion.samplers.euler_maruyama.sit_levels
