# Muon for the matrices and convolutions, and Adam for the rest, both at train.learning_rate.
_target_: cfg_guidance.training.muon.Muon
_embeddings_: apart
momentum: 0.8
