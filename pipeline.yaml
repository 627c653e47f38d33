# The default of every setting. Override one with --set KEY=VALUE, or several with --config FILE.
# A workdir saves its overrides: see docs/commands.md#settings.
# A workdir also keeps a copy of this file, so a change here affects only new experiments.
# A recipe's keys are also valid at the top level, where they apply to the recipe in use: --set head.epochs=50

recipe: fast            # fast, accurate, glance or paper
length: auto            # short (clips), long (untrimmed), or auto: long if the median exceeds dataset.long_seconds

plugins: []             # import paths that a model file may import; plug-ins named in these settings need no entry

dataset:
  val_share: 0.2        # fraction of each class to hold out if a custom dataset has no val split; 0: train on all
  class_level: null     # directory level that names the classes, from 1; null: stop if it is ambiguous
  any_spelling: true    # treat names such as `High jump` and `high_jump` as one class
  gaps_are_nothing: true  # unannotated time contains no event; set to false if the annotations are incomplete
  background_is_nothing: true  # in recordings, treat labels such as `background`, `none` and `other` as no event
  checked_labels: [checked, reviewed, annotated]  # in recordings, rows with these labels mark the segments that were
                        # checked for events, and only their gaps are background; null: these labels are classes
  clip_segments: false  # true: clamp spans to the file's duration and drop empty ones, with a warning; false: stop
  join_files: all       # which files that follow each other by the clock are one recording: all, unlabelled or none
  long_seconds: null    # threshold for `length: auto`; null: 15, or 60 where long videos are clips, as in `paper`
  max_failed: 0.25      # fraction of videos that may be missing or unreadable; above it, the exit status is 3

annotations:            # files of BORIS, ELAN and Label Studio, and per-frame labels. The lists take patterns, as "*_b"
  observations: null    # BORIS observations to read; null: all that have a video
  annotators: null      # Label Studio users to read, by id or email as the export gives them; null: all
  tracks: null          # BORIS subjects, ELAN tiers or Label Studio controls to read; null: all
  label_format: "{label}"  # the class name, from {label}, {track} and {modifiers}
  fps: null             # rate of frame numbers and timecodes; null: from the file or the video, or else stop
  point_seconds: 1      # duration given to a point event, centred on it

cache:
  backend: zarr         # format of new records: zarr or hdf5

compute:                # these settings are not part of any cache fingerprint
  precision: auto       # float32, bfloat16, float16, or auto: the fastest that the device supports natively
  batch: null           # images per forward pass; null: chosen from the device's memory
  compile: null         # torch.compile the backbone; null: on a GPU, for jobs long enough to amortise it
  decode_timeout: 600   # timeout of one decoding job, in seconds; a video that exceeds it fails

# The text encoder of each backbone that has one: `own` if its weights include it, or else the open_clip model name.
text_towers:
  microsoft/xclip-base-patch32: own
  timm/ViT-B-16-SigLIP2: own
  vit_base_patch16_clip_quickgelu_224.openai: ViT-B-16-quickgelu
  vit_base_patch32_clip_quickgelu_224.openai: ViT-B-32-quickgelu
  vit_large_patch14_clip_quickgelu_224.openai: ViT-L-14-quickgelu

recipes:
  fast: &fast
    frames:
      count: 8          # P, the number of positions sampled from a video
      max_side: 360     # maximum length of a frame's shorter side, in pixels
      nearby: true      # in long videos, a nearby frame that is cheaper to decode may replace a sampled frame
      nearby_side: 720  # `nearby` also applies to short videos from this shorter side, in pixels; null: to none
      tone_map: true    # tone-map HDR to SDR
      trim: true        # crop constant black borders from the models' input
      player_clock: true       # times count from the container's start, as in a player; false: from the first frame
      convert_primaries: true  # convert BT.2020 and P3 colours to BT.709
      region: null      # [left, top, right, bottom] in fractions: the only part of the frame that the models see
    backbone:
      name: microsoft/xclip-base-patch32  # or timm/ViT-B-16-SigLIP2, or any ViT in timm
      weights: null     # a local directory, or a file for a timm ViT; null: download from the model hub
      revision: null    # a hub commit hash; null: the revision that the cache first used
      text_tower: null  # null: as listed in text_towers
    second: null        # an optional second backbone, for the stream `second`
    layout:             # the network of the stream `layout`, whose feature map keeps where things are in the frame
      name: resnet18.a1_in1k  # or another convolutional network in timm
      weights: null     # a local file; null: download from the model hub
      revision: null
    detector:
      name: detr        # or fasterrcnn
      weights: null     # a local directory (detr) or file (fasterrcnn); null: download
      revision: null
      size: [320, 448]  # a frame is resized to this area (height × width), and keeps its aspect ratio
      max_objects: 12   # K, the maximum number of boxes per frame
      max_overlap: 0.5  # IoU threshold of non-maximum suppression
    objects:
      features: regions # regions: region tokens from the frame's backbone pass; crops: one backbone pass per box
      weigh_by_confidence: true  # weight each object by its detection score
      registers: true   # region tokens attend to a backbone's register tokens, as its class token does
    refine_flow: false  # true: smooth the optical flow by variational refinement, which takes 3.5 times as long
    schedule:           # each stream's cumulative position count at each step; [4, 2] is {global: 4, objects: 2}
      - {global: 2}     # training prunes the streams that do not help, except `objects` if this first step has any
      - {global: 2, motion: 8, layout: 2, layout_motion: 4, mover_motion: 8}
      - {global: 2, motion: 8, layout: 2, layout_motion: 4, mover_motion: 8, mover: 2}
      - {global: 4, motion: 8, layout: 2, layout_motion: 4, mover_motion: 8, mover: 4}
      - {global: 8, motion: 8, layout: 2, layout_motion: 4, mover_motion: 8, mover: 4, objects: 1, actor: 1, actor_motion: 1}
    detector_sample: 160  # with twice as many training clips, this many (or 8 per class) are trained on first, and the
                        # object detector is skipped for the others unless it helps there; 0: it is never skipped
    own_streams: {}     # plug-in streams for the schedule, by name: {depth: "my_module:Depth"}
    imported_streams: []  # set by `import --features NAME=DIRECTORY`; `events.schedule` then names these streams
    policy: null        # plug-in frame selection policy, as "my_module:function"; null: the paper's
    saliency: cosine    # source of the policy's weighted in-degrees (WiDs): cosine (no learned weights) or head
    head:
      blend: true       # weighted sum of the graph head, linear classifiers and class-name priors; false: head only
      balance: true     # give each class the same total sample weight in training
      scene_distance: 0.3  # clips of one class within this cosine distance share a fold; 0: disabled
      folds: 5          # cross-validation folds, for the held-out predictions
      epochs: 12
      batch: 32
      learning_rate: 3.0e-4
      milestones: [9]   # epochs at which the learning rate is divided by 10
    gates: &gates
      targets: heldout  # heldout: confidence thresholds calibrated on held-out predictions; beta: the paper's gates
      max_drop: 0.5     # maximum accuracy loss from early exits, in percentage points
      budget: null      # maximum mean GMACs per video; if given, it replaces max_drop
      beta: 1.0e-6      # with `targets: beta`, gate s learns to open where the head's loss is under beta·exp(s/2);
                        # null: searched for on held-out videos. A given beta replaces max_drop and budget
      epochs: 40        # epochs, batch, learning_rate and milestones apply only to the paper's gates
      batch: 64
      learning_rate: 1.0e-4
      milestones: [16, 35]
    events: &events     # temporal detection, in recordings with annotated events and in untrimmed videos
      step: auto        # seconds between the points of a recording's grid; auto: chosen once for a workdir, from 0.05
                        # to 2, so that the shortest usual training event has at least 4 points. For untrimmed videos it is
                        # 1, or 2 if the median duration exceeds 5 minutes
      schedule:         # each stream's points per 64 grid points; a later step runs only in uncertain intervals
        - {global: 8, layout: 16, motion: 16, layout_motion: 16, mover_motion: 8}
        - {global: 16, layout: 32, motion: 32, layout_motion: 32, mover_motion: 16}
        - {global: 64, layout: 64, motion: 64, layout_motion: 64, mover_motion: 32}
      max_drop: 1.0     # maximum held-out loss from gating, in points of mAP; a gates.max_drop that you give replaces it
      target_recall: null              # percentage of each class's events to find; null: the thresholds maximise F1
      max_false_alarms_per_hour: null  # limit for each class; it takes precedence over target_recall
    frames_for_names: 6 # frames per video for --labels and search. It is fixed, so that other class names or queries
                        # reuse the cached frames; null: the gates decide
    seed: 0

  glance:
    <<: *fast
    schedule: [{global: 1}, {global: 2}, {global: 2, motion: 8}, {global: 4, motion: 8, mover_motion: 8}]
    events:
      <<: *events
      schedule:
        - {global: 4, layout: 8, motion: 16, layout_motion: 16}
        - {global: 8, layout: 32, motion: 64, layout_motion: 64}
    frames_for_names: 4

  accurate:
    <<: *fast
    second: {name: timm/ViT-B-16-SigLIP2, weights: null, revision: null, text_tower: null}
    schedule:
      - {global: 4, motion: 8, layout_motion: 8, mover_motion: 8}
      - {global: 8, motion: 8, layout: 4, layout_motion: 8, mover_motion: 8, mover: 4}
      - {global: 8, motion: 8, layout: 4, layout_motion: 8, mover_motion: 8, mover: 8, second: 4}
      - {global: 8, motion: 8, layout: 4, layout_motion: 8, mover_motion: 8, mover: 8, second: 4,
         objects: 2, actor: 2, actor_motion: 2}
    detector_sample: 0
    gates: {<<: *gates, max_drop: 0.1}
    events:
      <<: *events
      max_drop: 0.1
      schedule:
        - {global: 16, layout: 32, motion: 64, layout_motion: 64, mover_motion: 32, second: 8}
        - {global: 64, layout: 64, motion: 64, layout_motion: 64, mover_motion: 64, second: 32}
    frames_for_names: 8

  paper:
    <<: *fast
    frames:
      count: 30
      max_side: 1080
      nearby: false
      nearby_side: null
      tone_map: false
      trim: false
      player_clock: true
      convert_primaries: true
      region: null
    backbone: {name: vit_base_patch16_224.augreg2_in21k_ft_in1k, weights: null, revision: null, text_tower: null}
    layout: null
    detector: {name: fasterrcnn, weights: null, revision: null, size: [800, 1066], max_objects: 50, max_overlap: 1.0}
    objects: {features: crops, weigh_by_confidence: false, registers: false}
    schedule: [[30, 2], [30, 4], [30, 6], [30, 8], [30, 10]]
    saliency: head
    head:
      blend: false
      balance: false
      scene_distance: 0
      folds: 5
      epochs: 100
      batch: 64
      learning_rate: 1.0e-3
      milestones: [20, 50]
    gates: {<<: *gates, targets: beta}
    events: null
    frames_for_names: null

# Each recipe's overrides for long videos: see `length`. A recipe with `events` learns where in a long video the event
# is (docs/untrimmed.md), unless its entry here has a clip `schedule`. Otherwise a long video is one clip.
long_videos:
  fast:
    events:
      max_drop: 1.5     # in points of held-out accuracy, of which one video of a small set is already half a point
      schedule:
        - {global: 8, layout: 8, motion: 32, layout_motion: 32, mover_motion: 16}
        - {global: 16, layout: 16, motion: 64, layout_motion: 64, mover_motion: 32}
        - {global: 32, layout: 32, motion: 64, layout_motion: 64, mover_motion: 32}
  paper:
    frames: {count: 120}
    schedule: [[120, 9], [120, 12], [120, 16], [120, 20], [120, 25], [120, 30]]
    head: {epochs: 200, learning_rate: 1.0e-4, milestones: [110, 160]}
