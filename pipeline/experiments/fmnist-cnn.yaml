description: The paper's Small CNN Zoo benchmark on Fashion-MNIST.
zoo: {name: fmnist-cnn}
methods:
  hiddenprobe-cnn:
    defaults: {probe_size: 32, ranking_weight: 0.1, eval_every: 500}
  probegen:
    defaults:
      per_probe: 10
      width: 351
      probe_size: 32
      epochs: 150
      batch_size: 64
      lr: 5.0e-4
      schedule: plateau
      plateau_factor: 0.2
      plateau_patience: 3
      min_lr: 1.0e-6
      eval_every: 500
  statnn: {}
seeds: [0, 1, 2, 3, 4]
