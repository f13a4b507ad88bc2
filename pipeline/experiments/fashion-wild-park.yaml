description: Train 600 CNNs of mixed shapes on Fashion-MNIST, and predict the accuracy of 2,400 checkpoints.
defaults: 1
zoo:
  name: build-wild-park
  data: /usr/share/datasets/fashion-mnist
  image_size: 14
  runs: 600
  steps: 240
  test_share: 0.25
probes: {kind: learned, count: 32}
methods:
  hiddenprobe: {}
  hiddenprobe-cached: {}
  hiddenprobe-cnn: {rank: 32, lr: 0.001, probe_lr: 0.002, loss: standardised-mse, clip: 1.0, precision: float32}
  probegen: {lr: 0.001, probe_lr: 0.002, loss: standardised-mse, clip: 1.0, match: hiddenprobe-cnn}
  statnn: {size: small, epochs: 40, loss: standardised-mse}
  lightgbm: {size: small, features: statistics}
  ng-gnn: {size: small, loss: standardised-mse}
train: {epochs: 10, schedule: cosine}
