description: Detect the LoRA adapters in which a trigger word was planted.
zoo: &seen
  name: folder
  source: adapters/seen
  labels: adapters/seen.csv
  target: poisoned
  test_share: 0.25
  architecture: {family: huggingface}
transfer:
  new-rank: {<<: *seen, source: adapters/new-rank, labels: adapters/new-rank.csv}
  new-trigger: {<<: *seen, source: adapters/new-trigger, labels: adapters/new-trigger.csv}
probes: {count: 32}
methods:
  hiddenprobe-cached: {size: small}
  hiddenprobe: {size: small, head: kernel}
  probegen-cached: {size: small}
  statnn: {size: small}
  lightgbm: {size: small}
  probex: {size: small}
  mvprobe: {size: small}
train: {epochs: 40, batch_size: 16}
seeds: [0, 1, 2]
