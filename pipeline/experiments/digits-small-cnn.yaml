description: Train 640 CNNs of one shape on handwritten digits, and predict their accuracy. No download.
zoo: {name: build-small-cnn, runs: 640}
probes: {count: 32}
methods:
  hiddenprobe: {size: small}
  traces-only: {method: hiddenprobe, size: small, weight_statistics: false}
  hiddenprobe-cnn: {size: small}
  probegen: {size: small}
  hiddenprobe-cached: {size: small}
  statnn: {size: small, epochs: 40}
  lightgbm: {size: small, features: statistics}
train: {epochs: 8, batch_size: 16, clip: 1.0, schedule: cosine, loss: standardised-mse}
seeds: [0, 1, 2]
sweep:
  space: {lr: [0.0005, 0.002, 0.008]}
  spaces:
    lightgbm: {rate: [0.03, 0.1, 0.3]}
