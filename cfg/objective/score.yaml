# The network predicts the score of a variance-exploding process.
_target_: cfg_guidance.diffusion.objectives.predictions.Score
