description: Train 480 transformers on handwritten digits, and predict their accuracy. No download.
zoo: {name: build-transformer, runs: 480, steps: 80}
probes: {count: 32}
methods:
  hiddenprobe: {size: small}
  hiddenprobe-transformer: {size: small}
  probegen-transformer: {size: small}
  hiddenprobe-cached: {size: small}
  statnn: {size: small, epochs: 40}
train: {epochs: 10, batch_size: 16, lr: 0.002, clip: 1.0, schedule: cosine, loss: standardised-mse}
