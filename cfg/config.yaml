# Every key is explained by `cfg <verb> --help`. An experiment file overrides what it needs.
defaults:
  - _self_
  - guidance: cfg
  - sampler: ancestral
  - model: unet
  - objective: epsilon
  - optimizer: adam
  - extractor: inception
  - metrics: fid
  - table: table1
  - protocol: paper
  - recipe: paper
  - experiment@_global_: digits

experiment: digits
name: ${experiment}
runs_dir: runs
paper_table: null
tuned_width: null

device: auto
devices: null
precision: auto
compile: auto

data:
  public: null
  path: null
  resolution: ???
  channels: 3
  resize: area
  upright: true
  alpha: white
  range: null
  label: null
  skip_unreadable: false

p_uncond: 0.1
train:
  steps: ???
  batch_size: ???
  learning_rate: ???
  weight_decay: 0
  warmup: ???
  decay: false
  ema: 0.9999
  clip_norm: 1.0
  flip: true
  seed: 0
  precision: ${precision}
  micro_batch: null
  checkpoint_minutes: 10
  preview_every: 5000
  keep_at: null
  score_every: 0
  score_w: 0
  score_samples: null
  wandb: null
init: null
network: null
classifier:
  channels: null
  blocks: null
  steps: ${train.steps}
  batch_size: ${train.batch_size}
  learning_rate: ${train.learning_rate}
  weight_decay: ${train.weight_decay}
student: {steps: null, learning_rate: null}
adm: {schedule: null, new_order: null, head_channels: null, heads: null}
format: null
null_class: null
vae: null

guide: null
guide_file: {format: null, null_class: null, heads: null}
interval: null
apg: {eta: 1, momentum: 0, norm: null}
rescale: 0
threshold: null
clip: auto
guided_channels: null
w: ${table.w}
T: 256
v: 0.3
num_samples: 50000
class_shares: auto
seed: 0
sample_batch: null
keep_samples: true
reference: null

checkpoint: null
classes: null
compose: null
study: null
heldout: null
samples: null
out: null

