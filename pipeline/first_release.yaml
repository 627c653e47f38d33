# The defaults of 0.1.0, whose workdirs stored only their overrides. Such a workdir gets a copy. Never edit this.
recipe: fast
length: auto
dataset:
  val_share: 0.2
  long_seconds: 60
  max_failed: 0.25
cache:
  backend: zarr
compute:
  precision: auto
  batch: null
  compile: null
  decode_timeout: 600
text_towers:
  vit_base_patch16_clip_quickgelu_224.openai: ViT-B-16-quickgelu
  vit_base_patch32_clip_quickgelu_224.openai: ViT-B-32-quickgelu
  vit_large_patch14_clip_quickgelu_224.openai: ViT-L-14-quickgelu
recipes:
  fast: &fast
    frames:
      count: 16
      max_side: 360
      nearby: true
    backbone:
      name: vit_base_patch16_clip_quickgelu_224.openai
      weights: null
      revision: null
      text_tower: null
    detector:
      name: detr
      weights: null
      revision: null
      size: [320, 448]
      max_objects: 12
      max_overlap: 0.5
    objects:
      features: regions
      weigh_by_confidence: true
    schedule: [[2, 1], [4, 2], [8, 3], [16, 4]]
    saliency: cosine
    head:
      blend: true
      folds: 5
      epochs: 12
      batch: 32
      learning_rate: 3.0e-4
      milestones: [9]
    gates: &gates
      targets: heldout
      max_drop: 0.5
      budget: null
      beta: 1.0e-6
      epochs: 40
      batch: 64
      learning_rate: 1.0e-4
      milestones: [16, 35]
    seed: 0
  glance:
    <<: *fast
    schedule: [[1, 0], [2, 0], [4, 0], [8, 0], [16, 0]]
  paper:
    <<: *fast
    frames: {count: 30, max_side: 1080, nearby: false}
    backbone: {name: vit_base_patch16_224.augreg2_in21k_ft_in1k, weights: null, revision: null, text_tower: null}
    detector: {name: fasterrcnn, weights: null, revision: null, size: [800, 1066], max_objects: 50, max_overlap: 1.0}
    objects: {features: crops, weigh_by_confidence: false}
    schedule: [[30, 2], [30, 4], [30, 6], [30, 8], [30, 10]]
    saliency: head
    head: {blend: false, folds: 5, epochs: 100, batch: 64, learning_rate: 1.0e-3, milestones: [20, 50]}
    gates: {<<: *gates, targets: beta}
long_videos:
  fast:
    frames: {count: 64}
    schedule: [[8, 2], [16, 4], [32, 6], [64, 8]]
  glance:
    frames: {count: 64}
    schedule: [[4, 0], [8, 0], [16, 0], [32, 0], [64, 0]]
  paper:
    frames: {count: 120}
    schedule: [[120, 9], [120, 12], [120, 16], [120, 20], [120, 25], [120, 30]]
    head: {epochs: 200, learning_rate: 1.0e-4, milestones: [110, 160]}
