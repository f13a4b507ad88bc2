description: The default with and without hidden responses, on the zoo of digits-inr.
zoo: {name: build-inr, runs: 1400}
methods:
  hiddenprobe-cached: {size: small}
  outputs-only: {method: hiddenprobe-cached, size: small, layers: []}
  probegen-cached: {size: small}
  probegen: {size: small}
train: {epochs: 15, lr: 0.002, schedule: cosine}
seeds: [0, 1, 2]
study: {setting: probes.count, values: [4, 16, 128]}
