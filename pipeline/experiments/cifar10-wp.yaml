description: The paper's CNN Wild Park benchmark.
zoo: {name: cifar10-wp}
methods:
  hiddenprobe-cnn:
    defaults:
      rank: 32
      epochs: 18
      probe_lr: 1.0e-4
      probe_min_lr: 3.0e-6
      plateau_factor: 0.5
      eval_every: 1500
  probegen: {}
  statnn: {}
seeds: [0, 1, 2, 3, 4]
