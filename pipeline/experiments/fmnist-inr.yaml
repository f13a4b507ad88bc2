description: The paper's Fashion-MNIST INR benchmark.
zoo: {name: fmnist-inr}
methods:
  # The authors chose these rates by a sweep whose winner is not recorded, so MNIST's stand in.
  hiddenprobe-perprobe:
    defaults: {eval_every: 500}
  probegen: {}
seeds: [0, 1, 2, 3, 4]
