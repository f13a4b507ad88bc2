"""Every zoo that an experiment can name."""

from hiddenprobe.zoo.builders import settings as built
from hiddenprobe.zoo.folder.settings import FolderZoo
from hiddenprobe.zoo.published import settings as published
from hiddenprobe.zoo.settings import ZooSettings

ZOOS: dict[str, type[ZooSettings]] = {
    "folder": FolderZoo,
    "mnist-inr": published.MnistInr,
    "fmnist-inr": published.FashionInr,
    "cifar10-inr": published.CifarInr,
    "cifar10-inr-aug": published.CifarInrAugmented,
    "mnist-cnn": published.MnistCnn,
    "fmnist-cnn": published.FashionCnn,
    "svhn-cnn": published.SvhnCnn,
    "cifar10-gs": published.CifarCnn,
    "cifar10-wp": published.WildPark,
    "mnist-transformer": published.MnistTransformers,
    "agnews-transformer": published.NewsTransformers,
    "thingi10k-sdf": published.ThingiSdf,
    "build-inr": built.InrBuild,
    "build-small-cnn": built.SmallCnnBuild,
    "build-wild-park": built.WildParkBuild,
    "build-transformer": built.TransformerBuild,
}
