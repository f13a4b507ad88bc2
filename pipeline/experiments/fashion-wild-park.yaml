description: Train 250 CNNs of mixed shapes on Fashion-MNIST, and predict the accuracy of 1,000 checkpoints.
zoo:
  name: build-wild-park
  data: /usr/share/datasets/fashion-mnist
  image_size: 14
  runs: 250
  steps: 240
  test_share: 0.25
probes: {kind: learned, count: 32}
methods:
  hiddenprobe: {}
  hiddenprobe-cached: {}
  hiddenprobe-cnn: {rank: 32, probe_lr: 0.002, loss: standardised-mse, clip: 1.0, precision: float32}
  probegen: {probe_lr: 0.002, loss: standardised-mse, clip: 1.0, match: hiddenprobe-cnn}
  statnn: {size: small, epochs: 40, loss: standardised-mse}
  lightgbm: {size: small, features: statistics}
  ng-gnn: {size: small, loss: standardised-mse}
train: {epochs: 10, batch_size: 16, schedule: cosine}
seeds: [0, 1, 2]
sweep:
  epochs: 3
  space: {lr: [0.0005, 0.002, 0.008]}
  spaces:
    lightgbm: {rate: [0.03, 0.1, 0.3]}
