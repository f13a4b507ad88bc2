description: The default with and without hidden responses, on the zoo of thingi10k-sdf.
zoo: {name: thingi10k-sdf}
methods:
  hiddenprobe-cached: {epochs: 5}
  outputs-only: {method: hiddenprobe-cached, layers: []}
  probegen-cached: {}
  probegen: {}
train: {epochs: 10, lr: 0.002, schedule: cosine}
seeds: [0, 1, 2]
study: {setting: probes.count, values: [4, 16, 128]}
