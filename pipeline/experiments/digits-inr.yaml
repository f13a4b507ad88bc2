description: Fit 1,400 SIRENs to handwritten digits, and tell which digit each draws. No download.
zoo: {name: build-inr, runs: 1400}
probes: {kind: grid, count: 36}
methods:
  hiddenprobe: {size: small}
  traces-only: {method: hiddenprobe, size: small, weight_statistics: false}
  hiddenprobe-cached: {size: small}
  hiddenprobe-neurons: {size: small}
  hiddenprobe-perprobe: {size: small}
  probegen: {size: small}
  statnn: {size: small, epochs: 40}
  lightgbm: {size: small, features: statistics}
train: {epochs: 15, batch_size: 32, schedule: cosine}
seeds: [0, 1, 2]
sweep:
  space: {lr: [0.0005, 0.002, 0.008]}
  spaces:
    lightgbm: {rate: [0.03, 0.1, 0.3]}
