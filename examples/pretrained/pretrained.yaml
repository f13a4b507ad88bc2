description: Predict how far pruning, rounding or noise moved a pretrained ResNet-18's answers.
zoo:
  name: folder
  source: variants
  labels: variants/labels.csv
  target: agreement
  test_share: 0.25
  architecture:
    family: module
    factory: "resnet18:resnet18"
    input_shape: [3, 64, 64]
    layers: [layer1, layer2, layer3, layer4]
probes: {count: 8}
methods:
  hiddenprobe-cached: {size: small, epochs: 60}
  hiddenprobe: {size: small, epochs: 8}
train: {batch_size: 8}
