description: Train 1,600 transformers on Fashion-MNIST, and predict their accuracy.
defaults: 1
zoo:
  name: build-transformer
  data: /usr/share/datasets/fashion-mnist
  runs: 1600
  steps: 200
  patch: 7
  test_share: 0.25
probes: {kind: learned, count: 32}
methods:
  hiddenprobe: {}
  hiddenprobe-cached: {}
  hiddenprobe-transformer: {lr: 0.0005, probe_lr: 0.002, warmup_steps: 20, dropout: 0}
  probegen-transformer: {lr: 0.0005, probe_lr: 0.002, warmup_steps: 20, dropout: 0, match: hiddenprobe-transformer}
  statnn: {size: small, epochs: 100}
  lightgbm: {size: small, features: statistics}
  transformer-nfn: {size: small, epochs: 20}
train: {epochs: 10, schedule: cosine, loss: standardised-mse}
