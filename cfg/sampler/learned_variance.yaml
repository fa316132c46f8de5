# ADM's and DiT's: Algorithm 2, with the v that the model gives for each value.
_target_: cfg_guidance.diffusion.samplers.learned_variance.learned_variance
_variance_: learned
