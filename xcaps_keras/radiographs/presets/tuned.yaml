# Trains on a CPU: the backbone is frozen, and sees each image once.
settings:
  trim_borders: true
  backbone: resnet50
  stages: [2, 3]
  image_size: 224
  train_backbone: false
  standardise: true
  brightness: true
  hidden_channels: 64
  flip: true
  balance: 0.5
  dropout: 0.5

  head_dimensions: 16
  class_dimensions: 8
  coordinates: false
  regularisation: 0.02
  position_prior: 0.6
  quiet_weight: 4
  peekaboo_on: features
  crop_softness: 0.2

  calibrate: true
  normal_call_share: 0.15
  map_source: evidence
  flip_averaging: true
  box_level: 1
  map_smoothing: 0.04
  box_threshold: 0.6
  max_boxes: 2

  learning_rate: 1.0e-3
  weight_decay: 0.05
  schedule: cosine
  batch_size: 32
  epochs: 10
  precision: float32
# The values above suit one opacity that may lie in either lung. Other findings have a side, such as
# the heart's, so they get no mirror. The quiet loss is a mean over findings, and they share their
# poses: it takes more weight, longer poses and shorter votes for each finding's map to fall silent.
several_findings:
  flip: false
  flip_averaging: false
  hidden_channels: 96
  dropout: 0.3
  heads: 2
  head_dimensions: 32
  class_dimensions: 4
  position_prior: 0.4
  quiet_weight: 8
  learning_rate: 3.0e-3
  weight_averaging: 0.99
models:
  decaps: {}
  capsnet: &baseline
    regularisation: 0
    crop: false
    drop: false
    distillation: false
  cnn: *baseline
