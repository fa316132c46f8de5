# The network predicts v = αε − σx.
_target_: cfg_guidance.diffusion.objectives.predictions.V
