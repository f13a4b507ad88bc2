description: Fit 1,400 SIRENs to handwritten digits, and tell which digit each draws. No download.
zoo: {name: build-inr, runs: 1400}
probes: {kind: grid, count: 36}
methods:
  hiddenprobe: {size: small}
  hiddenprobe-cached: {size: small}
  hiddenprobe-neurons: {size: small}
  hiddenprobe-perprobe: {size: small}
  probegen: {size: small}
train: {epochs: 15, batch_size: 32, lr: 0.002, schedule: cosine}
