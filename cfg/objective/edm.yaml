# EDM's preconditioning and loss.
_target_: cfg_guidance.diffusion.objectives.predictions.Edm
sigma_data: 0.5
negated: false
