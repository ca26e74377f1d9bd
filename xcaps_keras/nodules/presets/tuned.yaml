settings:
  epochs: 80
  batch_size: 32
  learning_rate: 0.006
  weight_decay: 0.05
  schedule: cosine
  patience: 30
  weight_averaging: 0.99

  size_concept: true
  calcification_concept: true
  cohort_only: false
  crop: field
  field_mm: 38
  patch_size: 48

  stem: segmenting
  filters: 16
  primary_types: 16
  capsule_size: 8
  length_margin: 0.1
  head: curves

  loss: kl
  attribute_loss: unbiased
  attribute_weight: 4
  score_weight: 1
  reconstruction_weight: 5
  segmentation_weight: 3
  correction_weight: 1
  reader_power: 1
  dropout: 0.2

  rotation_degrees: 180
  shift: 0.14
  shear: 0.03
  zoom: 0 # size is a concept, and a zoom would falsify it
  noise_hu: 120
  sharpening: 2
  test_views: 4
  test_slices: 5
models:
  capsnet:
    routing: softmax
