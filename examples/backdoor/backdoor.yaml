description: Tell backdoored digit classifiers from clean ones.
zoo:
  name: folder
  source: checkpoints
  labels: checkpoints/labels.csv
  target: kind
  test_share: 0.25
  architecture: {family: module, factory: "models:resnet", input_shape: [1, 8, 8]}
probes: {count: 32}
methods:
  hiddenprobe: {size: small}
  hiddenprobe-cached: {size: small}
  statnn: {size: small, epochs: 100}
train: {epochs: 20, batch_size: 16}
