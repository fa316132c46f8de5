# One of diffusers' guiders. Any other guidance.<parameter>= goes to the guider.
_target_: cfg_guidance.diffusion.guidance.diffusers_guider.diffusers_guider
_parameters_: any
guider: ClassifierFreeZeroStarGuidance
prediction: velocity  # what the guider is shown: velocity (ε − x), epsilon or x
