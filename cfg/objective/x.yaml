# The network predicts the image.
_target_: cfg_guidance.diffusion.objectives.predictions.X
