# Muon for the matrices and convolutions, at train.learning_rate. Adam takes the rest, at this share of that rate.
_target_: cfg_guidance.training.muon.Muon
momentum: 0.95
adam_share: 0.25
