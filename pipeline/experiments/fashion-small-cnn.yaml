description: Train 1,200 CNNs of one shape on Fashion-MNIST, and predict their accuracy.
zoo:
  name: build-small-cnn
  data: /usr/share/datasets/fashion-mnist
  runs: 1200
  steps: 200
  test_share: 0.25
probes: {kind: learned, count: 32}
methods:
  hiddenprobe: {}
  hiddenprobe-cached: {}
  hiddenprobe-cnn: {probe_lr: 0.002, loss: standardised-mse, clip: 1.0, precision: float32}
  probegen: {probe_lr: 0.002, loss: standardised-mse, clip: 1.0, match: hiddenprobe-cnn}
  statnn: {size: small, epochs: 40, loss: standardised-mse}
  lightgbm: {size: small, features: statistics}
  scalegmn: {size: small, loss: standardised-mse}
train: {epochs: 10, batch_size: 16, schedule: cosine}
seeds: [0, 1, 2]
sweep:
  epochs: 3
  space: {lr: [0.0005, 0.002, 0.008]}
  spaces:
    lightgbm: {rate: [0.03, 0.1, 0.3]}
