description: The probe-count curve on the zoo of fashion-small-cnn.
zoo:
  name: build-small-cnn
  data: /usr/share/datasets/fashion-mnist
  runs: 1200
  steps: 200
  test_share: 0.25
methods:
  hiddenprobe: {}
  hiddenprobe-cnn: {probe_lr: 0.002, loss: standardised-mse, clip: 1.0, precision: float32}
  probegen: {probe_lr: 0.002, loss: standardised-mse, clip: 1.0, match: hiddenprobe-cnn}
train: {epochs: 10, batch_size: 16, schedule: cosine}
study: {setting: probes.count, values: [8, 16, 32]}
seeds: [0, 1, 2]
sweep:
  epochs: 3
  space: {lr: [0.0005, 0.002, 0.008]}
