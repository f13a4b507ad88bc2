description: Train 800 transformers on Fashion-MNIST, and predict their accuracy.
zoo:
  name: build-transformer
  data: /usr/share/datasets/fashion-mnist
  runs: 800
  steps: 200
  patch: 7
  test_share: 0.25
probes: {kind: learned, count: 32}
methods:
  hiddenprobe: {}
  hiddenprobe-cached: {}
  hiddenprobe-transformer: {probe_lr: 0.002, warmup_steps: 20, dropout: 0}
  probegen-transformer: {probe_lr: 0.002, warmup_steps: 20, dropout: 0, match: hiddenprobe-transformer}
  statnn: {size: small, epochs: 100}
  lightgbm: {size: small, features: statistics}
  transformer-nfn: {size: small, epochs: 20}
train: {epochs: 10, batch_size: 16, schedule: cosine, loss: standardised-mse}
seeds: [0, 1, 2]
sweep:
  epochs: 3
  space: {lr: [0.0005, 0.002, 0.008]}
  spaces:
    lightgbm: {rate: [0.03, 0.1, 0.3]}
