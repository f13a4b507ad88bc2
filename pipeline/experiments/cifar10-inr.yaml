description: The paper's CIFAR-10 INR benchmark.
zoo: {name: cifar10-inr}
methods:
  hiddenprobe-neurons:
    defaults: {eval_every: 500}
  probegen:
    defaults:
      per_probe: 4
      width: 318
      epochs: 30
      batch_size: 64
      lr: 7.0e-4
      schedule: plateau
      plateau_factor: 0.2
      plateau_patience: 3
      min_lr: 1.0e-6
      eval_every: 500
seeds: [0, 1, 2, 3, 4]
