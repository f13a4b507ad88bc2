description: Train 3,000 CNNs of one shape on Fashion-MNIST, and predict their accuracy.
defaults: 1
zoo:
  name: build-small-cnn
  data: /usr/share/datasets/fashion-mnist
  runs: 3000
  steps: 200
  test_share: 0.25
probes: {kind: learned, count: 32}
methods:
  hiddenprobe: {}
  hiddenprobe-cached: {}
  hiddenprobe-cnn: {lr: 0.001, probe_lr: 0.002, loss: standardised-mse, clip: 1.0, precision: float32}
  probegen: {lr: 0.001, probe_lr: 0.002, loss: standardised-mse, clip: 1.0, match: hiddenprobe-cnn}
  statnn: {size: small, epochs: 40, loss: standardised-mse}
  lightgbm: {size: small, features: statistics}
  scalegmn: {size: small, loss: standardised-mse}
train: {epochs: 10, schedule: cosine}
