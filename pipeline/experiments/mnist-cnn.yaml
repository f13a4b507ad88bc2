description: The paper's Small CNN Zoo benchmark on MNIST.
zoo: {name: mnist-cnn}
methods:
  hiddenprobe-cnn:
    defaults: {probe_size: 32, eval_every: 500}
  probegen:
    defaults:
      per_probe: 10
      width: 351
      probe_size: 32
      epochs: 60
      batch_size: 64
      lr: 7.0e-4
      schedule: cosine
      min_lr: 1.0e-6
      eval_every: 500
  statnn: {}
seeds: [0, 1, 2, 3, 4]
