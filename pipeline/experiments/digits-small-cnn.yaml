description: Train 640 CNNs of one shape on handwritten digits, and predict their accuracy. No download.
zoo: {name: build-small-cnn, runs: 640}
probes: {count: 32}
methods:
  hiddenprobe: {size: small}
  hiddenprobe-cnn: {size: small}
  probegen: {size: small}
  hiddenprobe-cached: {size: small}
  statnn: {size: small, epochs: 40}
train: {epochs: 8, batch_size: 16, lr: 0.002, clip: 1.0, schedule: cosine, loss: standardised-mse}
