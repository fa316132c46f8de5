# The paper's rule in one pass a step, by a student of the model that takes w.
_target_: cfg_guidance.diffusion.guidance.distilled.distilled
_title_: distilled
_guide_: student
