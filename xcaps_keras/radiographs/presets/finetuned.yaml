# The paper's training on a small backbone: ResNet-18's third stage learns, and Peekaboo crops and
# blanks the image itself. It is meant for a GPU.
settings:
  trim_borders: true
  backbone: resnet18
  stages: [2, 3]
  image_size: 224
  train_backbone: true
  frozen_stages: 2
  standardise: true
  brightness: true
  hidden_channels: 64
  balance: 0.5
  dropout: 0.2

  head_dimensions: 16
  class_dimensions: 8
  coordinates: false
  regularisation: 0.02
  position_prior: 0.3
  quiet_weight: 4
  peekaboo_on: image
  crop_detail: 2
  crop_softness: 0.2

  calibrate: true
  normal_call_share: 0.15
  map_source: evidence
  map_smoothing: 0.04
  box_threshold: 0.6
  max_boxes: 2

  learning_rate: 2.0e-4
  weight_decay: 0.05
  schedule: cosine
  batch_size: 8
  epochs: 10
models:
  decaps: {}
  capsnet: &baseline
    regularisation: 0
    crop: false
    drop: false
    distillation: false
  cnn: *baseline
