# The network predicts the velocity ε − x.
_target_: cfg_guidance.diffusion.objectives.predictions.FlowMatching
negated: false  # true for x − ε, as in SiT
