description: Fit a SIREN to each of Fashion-MNIST's 70,000 images, and tell its class.
defaults: 1
zoo:
  name: build-inr
  data: /usr/share/datasets/fashion-mnist
  runs: 70000
  steps: 108
  psnr: 35
  val_share: 0.07143
  test_share: 0.14286
probes: {kind: random, count: 128}
methods:
  hiddenprobe: {}
  hiddenprobe-cached: {}
  hiddenprobe-perprobe: {lr: 0.002, probe_lr: 0.0003}
  probegen: {lr: 0.002, probe_lr: 0.0003, per_probe: 4, match: hiddenprobe-perprobe}
  render: {}
  statnn: {size: small, lr: 0.002}
  lightgbm: {size: small, features: statistics}
  scalegmn: {size: small, steps: 1500, batch_size: 32}
train: {epochs: 6, batch_size: 64, schedule: cosine}
