# Mobiny et al. (2020). It needs a GPU.
settings:
  backbone: inception_v3
  stages: [3]
  image_size: 448
  train_backbone: true
  peekaboo_on: image
  learning_rate: 1.0e-4
  beta1: 0.5
  schedule: constant
  batch_size: 8
  epochs: 30
  patience: 5
  calibrate: true
  normal_call_share: 0.15
models:
  decaps: {}
  capsnet: &baseline
    regularisation: 0
    crop: false
    drop: false
    distillation: false
  cnn: *baseline
