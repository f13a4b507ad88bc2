description: Fit a SIREN to each of 14,000 Fashion-MNIST images, and tell its class.
zoo:
  name: build-inr
  data: /usr/share/datasets/fashion-mnist
  runs: 14000
  steps: 108
  psnr: 35
  val_share: 0.1
  test_share: 0.2
probes: {kind: random, count: 128}
methods:
  hiddenprobe: {}
  hiddenprobe-cached: {}
  hiddenprobe-perprobe: {probe_lr: 0.0003}
  probegen: {probe_lr: 0.0003, per_probe: 4, match: hiddenprobe-perprobe}
  render: {}
  statnn: {size: small}
  lightgbm: {size: small, features: statistics}
train: {epochs: 10, batch_size: 32, schedule: cosine}
seeds: [0, 1, 2]
sweep:
  epochs: 2
  space: {lr: [0.0005, 0.002, 0.008]}
  spaces:
    lightgbm: {rate: [0.03, 0.1, 0.3]}
