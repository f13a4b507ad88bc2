description: The paper's CIFAR-10 INR benchmark, with 20 further fits of each training image.
zoo: {name: cifar10-inr-aug}
methods:
  hiddenprobe-neurons:
    defaults:
      width: 112
      depth: 3
      epochs: 12
      lr: 4.0e-4
      probe_lr: 4.0e-3
      schedule: cosine
      min_lr: 1.0e-5
      eval_every: 500
  probegen:
    defaults:
      per_probe: 4
      width: 318
      epochs: 10
      batch_size: 64
      lr: 7.0e-4
      schedule: plateau
      plateau_factor: 0.2
      plateau_patience: 3
      min_lr: 1.0e-6
      eval_every: 5000
seeds: [0, 1, 2, 3, 4]
