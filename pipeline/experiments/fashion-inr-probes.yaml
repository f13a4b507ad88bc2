description: The probe-count curve on the zoo of fashion-inr.
zoo:
  name: build-inr
  data: /usr/share/datasets/fashion-mnist
  runs: 14000
  steps: 108
  psnr: 35
  val_share: 0.1
  test_share: 0.2
methods:
  hiddenprobe: {}
  hiddenprobe-perprobe: {probe_lr: 0.0003}
  probegen: {probe_lr: 0.0003, per_probe: 4, match: hiddenprobe-perprobe}
  render: {}
train: {epochs: 10, batch_size: 32, schedule: cosine}
study: {setting: probes.count, values: [32, 64, 128]}
seeds: [0, 1, 2]
sweep:
  epochs: 2
  space: {lr: [0.0005, 0.002, 0.008]}
