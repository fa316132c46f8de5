# For each preset, the figure that its authors published. None of these was measured with this code.
# `departures` are those that no setting removes. Any other is found by comparing a cell with the preset's file.
edm2_s_64:
  by: Karras et al., arXiv 2312.02696
  w: 0
  fid: 1.58
  precision: fp16
  departures: &edm2
    - theirs is the best of several runs
    - every class is sampled equally often, and theirs are drawn at random
    - the Inception network is torch-fidelity's port, not NVIDIA's
edm2_s_64_auto:
  by: Karras et al., arXiv 2406.02507
  w: 0.7
  fid: 1.01
  precision: fp16
  departures: *edm2
dit_xl_256:
  by: Peebles & Xie, arXiv 2212.09748
  w: 0.5
  fid: 2.27
  inception_score: 278.24
  precision: fp32
  departures:
    - theirs is from the JAX weights, and their README gives 2.21 for these PyTorch ones
    - &classes every class is sampled equally often, and theirs are drawn at random
    - &evaluator the Inception network is torch-fidelity's port, not that of ADM's TensorFlow evaluator
sit_xl_256:
  by: Ma et al., arXiv 2401.08740
  w: 0.5
  fid: 2.06
  inception_score: 270.27
  precision: fp32
  departures:
    - the diffusion coefficient is 1 - t, as in their scripts, and the one behind their figure is not confirmed
    - sampling starts at t = 0.001, not 0
    - their IS is that of their README, and their paper gives 277.50
    - *classes
    - *evaluator
adm_64:
  by: Dhariwal & Nichol, arXiv 2105.05233
  w: 0
  fid: 2.07
  precision: fp16
  departures: [*classes, *evaluator]
