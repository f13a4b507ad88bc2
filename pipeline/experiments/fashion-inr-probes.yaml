description: The probe-count curve on the zoo of fashion-inr.
defaults: 1
zoo:
  name: build-inr
  data: /usr/share/datasets/fashion-mnist
  runs: 70000
  steps: 108
  psnr: 35
  val_share: 0.07143
  test_share: 0.14286
methods:
  hiddenprobe: {}
  hiddenprobe-perprobe: {lr: 0.002, probe_lr: 0.0003}
  probegen: {lr: 0.002, probe_lr: 0.0003, per_probe: 4, match: hiddenprobe-perprobe}
  render: {}
train: {epochs: 6, batch_size: 64, schedule: cosine}
study: {setting: probes.count, values: [32, 64, 128]}
