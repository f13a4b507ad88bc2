description: The probe-count curve on the zoo of fashion-small-cnn.
defaults: 1
zoo:
  name: build-small-cnn
  data: /usr/share/datasets/fashion-mnist
  runs: 3000
  steps: 200
  test_share: 0.25
methods:
  hiddenprobe: {}
  hiddenprobe-cnn: {lr: 0.001, probe_lr: 0.002, loss: standardised-mse, clip: 1.0, precision: float32}
  probegen: {lr: 0.001, probe_lr: 0.002, loss: standardised-mse, clip: 1.0, match: hiddenprobe-cnn}
train: {epochs: 10, schedule: cosine}
study: {setting: probes.count, values: [8, 16, 32]}
