"""The files that the published zoos come in."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PublishedFile:
    """One file to download, with the name that it is saved under."""

    name: str
    urls: tuple[str, ...]  # tried in turn
    # An algorithm (md5, sha256 or git-blob) and its value, where one is published.
    digest: tuple[str, str] | None = None


_DROPBOX = "https://www.dropbox.com"
_GRAPHS = "https://raw.githubusercontent.com/mkofinas/neural-graphs/1f2b671ab4988ef212469363005a5b99eec16580/experiments"
_NFN = (
    "https://raw.githubusercontent.com/AllanYangZhou/nfn/ce783221fd7c511596220d805c7a5beccd764ee8/experiments"
)

MNIST_INRS = PublishedFile(
    "mnist-inrs.zip",
    (
        f"{_DROPBOX}/scl/fo/2akm78f7ot4o52o1mrtun/ADLLU8zOj73tswlhhCR_yF8/mnist-inrs.zip"
        "?rlkey=4oj9ao6om06tgmfabyctzu2n2&e=1&dl=1",
        f"{_DROPBOX}/sh/56pakaxe58z29mq/AABrctdu2U65jGYr2WQRzmMna/mnist-inrs.zip?dl=1",
    ),
)
MNIST_SPLIT = PublishedFile(
    "mnist_splits.json",
    (f"{_GRAPHS}/inr_classification/dataset/mnist_splits.json",),
    ("git-blob", "c6da590bebca2e7307a9328a5dc7c4fdf40ecdf6"),
)
FMNIST_INRS = PublishedFile(
    "fmnist_inrs.zip", (f"{_DROPBOX}/sh/56pakaxe58z29mq/AAAssoHq719OmSHSKKTiKKHGa/fmnist_inrs.zip?dl=1",)
)
FMNIST_SPLIT = PublishedFile(
    "fmnist_splits.json",
    (f"{_GRAPHS}/inr_classification/dataset/fmnist_splits.json",),
    ("sha256", "73fd51cad2449284618460f34d4bba456de9707f481a83a66b66450e360adbd1"),
)
CIFAR_INRS = PublishedFile(
    "siren_cifar_wts.tar", ("https://drive.google.com/uc?id=14RUV3eN6-lSOr9XuwyKFQFVcqKl0L2bw",)
)
WILD_PARK = PublishedFile(
    "cnn_wild_park.zip", ("https://zenodo.org/records/12797219/files/cnn_wild_park.zip?download=1",)
)
WILD_PARK_SPLIT = PublishedFile(
    "cnn_park_splits.json",
    (f"{_GRAPHS}/cnn_generalization/dataset/cnn_park_splits.json",),
    ("git-blob", "e75b8e39352a2e1f471fcd5042030d48ec5b8ca1"),
)
_THINGI = "https://raw.githubusercontent.com/Thingi10K/Thingi10K/375db6965a3b60e1d00c864acf4ba956c220f991"
# GitHub makes an archive when it is asked for, so it has no fixed digest.
THINGI_SDFS = PublishedFile(
    "ICML2021.zip", ("https://github.com/u2ni/ICML2021/archive/6cd18ad419c56274742363091835d77699f8e901.zip",)
)
THINGI_TABLES = tuple(
    PublishedFile(name, (f"{_THINGI}/src/thingi10k/metadata/{name}",), ("git-blob", blob))
    for name, blob in {
        "input_summary.csv": "5d1d8e593efc1d1d46a9cd3ab0d8dc4c7707e6ad",
        "geometry_data.csv": "71eaa6d9041d44c0ef7d5473c51e371518ed951b",
        "contextual_data.csv": "09e37e309b859fab20471cfb57b852a7fdcd2a3b",
    }.items()
)


def small_cnn(
    name: str, split: str, split_sha256: str, md5: str | None = None
) -> tuple[PublishedFile, PublishedFile]:
    """Return the archive and the split file of one Small CNN Zoo."""
    archive = f"https://storage.googleapis.com/gresearch/smallcnnzoo-dataset/{name}.tar.xz"
    split_file = f"{split}_split.csv"
    split_url = f"{_NFN}/predict_gen_data_splits/{split_file}"
    return (
        PublishedFile(f"{name}.tar.xz", (archive,), ("md5", md5) if md5 else None),
        PublishedFile(split_file, (split_url,), ("sha256", split_sha256)),
    )


def transformers(name: str) -> tuple[PublishedFile]:
    """Return the archive of one Small Transformer Zoo, which has no split file."""
    # The account's name is misspelt at the source.
    folder = "https://huggingface.co/datasets/anonymized-acamedia/Small-Transformer-Zoo/resolve/main"
    return (PublishedFile(name, (f"{folder}/{name}",)),)
