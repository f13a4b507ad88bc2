description: The default with and without hidden responses, on the zoo of digits-small-cnn.
zoo: {name: build-small-cnn, runs: 640}
methods:
  hiddenprobe-cached: {size: small}
  outputs-only: {method: hiddenprobe-cached, size: small, layers: []}
  probegen-cached: {size: small}
  probegen: {size: small}
train: {epochs: 10, batch_size: 16, lr: 0.002, clip: 1.0, schedule: cosine, loss: standardised-mse}
seeds: [0, 1, 2]
study: {setting: probes.count, values: [4, 16, 128]}
