description: Train 880 small CNNs on handwritten digits, and predict their accuracy. No download.
zoo:
  name: build-wild-park
  runs: 220
probes: {kind: random, count: 32}
methods:
  hiddenprobe: {size: small, epochs: 5}
  probegen: {size: small}
  hiddenprobe-cached: {size: small}
  statnn: {size: small, epochs: 40}
train: {epochs: 8, batch_size: 16, lr: 0.002, clip: 1.0, loss: standardised-mse}
seeds: [0]
