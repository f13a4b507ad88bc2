description: The paper's Small CNN Zoo benchmark on SVHN.
zoo: {name: svhn-cnn}
methods:
  hiddenprobe-cnn:
    defaults: {width: 128, output_width: 384, rank: 96, eval_every: 500}
  probegen:
    defaults:
      per_probe: 10
      width: 351
      epochs: 150
      batch_size: 64
      lr: 7.0e-4
      schedule: plateau
      plateau_factor: 0.2
      plateau_patience: 3
      min_lr: 1.0e-6
      eval_every: 500
  statnn: {}
seeds: [0, 1, 2, 3, 4]
