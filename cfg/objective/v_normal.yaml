# The network predicts v, and trains at λ ~ N(mean, deviation²), where most is learnt.
_target_: cfg_guidance.diffusion.objectives.predictions.NormalV
mean: 1.0
deviation: 2.0
