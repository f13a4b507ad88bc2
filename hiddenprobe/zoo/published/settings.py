"""The published zoos, each as the `zoo` section that names it."""

from typing import ClassVar, Literal, NamedTuple

from pydantic import Field, PositiveFloat

from hiddenprobe.core.settings import UserPath
from hiddenprobe.zoo.properties import ZooProperties
from hiddenprobe.zoo.published import sources
from hiddenprobe.zoo.published.sources import PublishedFile
from hiddenprobe.zoo.settings import ZooSettings

TEN_CLASSES = tuple("0123456789")
THINGI_CATEGORIES = (
    "3d-printing",
    "art",
    "fashion",
    "gadgets",
    "hobby",
    "household",
    "learning",
    "models",
    "tools",
    "toys-and-games",
)


class ExpectedCount(NamedTuple):
    """How many of something the whole zoo has. Missing an unconfirmed count only warns."""

    what: str
    least: int
    most: int
    confirmed: bool


def _split_counts(train: int, val: int, test: int, confirmed: bool) -> tuple[ExpectedCount, ...]:
    counts = {"train": train, "val": val, "test": test}
    return tuple(ExpectedCount(split, count, count, confirmed) for split, count in counts.items())


class PublishedZoo(ZooSettings):
    """The keys that every published zoo takes."""

    reader: ClassVar[str]  # a module of this package
    files: ClassVar[tuple[PublishedFile, ...]]  # the archive, then any split file
    counts: ClassVar[tuple[ExpectedCount, ...]]
    classes: ClassVar[tuple[str, ...] | None] = None

    source: UserPath | None = Field(
        None, description="A folder with all the zoo's files under their download names, to download nothing."
    )
    mirror: str | None = Field(
        None,
        pattern=r"^https?://\S+$",
        description="A web address with the files under it, in place of their hosts.",
    )
    verify: bool = Field(True, description="Check published digests and counts. Turn it off for a subset.")
    max_rejected: float = Field(
        0.05,
        ge=0,
        le=1,
        description="The fraction of networks that may be corrupt, non-finite or of the wrong shape.",
    )
    max_member_mb: PositiveFloat = Field(
        64, description="A checkpoint of more MiB than this is rejected before it is decompressed."
    )

    @property
    def member_limit(self) -> int:
        """`max_member_mb` in bytes."""
        return int(self.max_member_mb * 2**20)


class InrZoo(PublishedZoo):
    family = "mlp"
    reader = "inrs"
    classes = TEN_CLASSES
    counts = _split_counts(55_000, 5_000, 10_000, confirmed=True)


class MnistInr(InrZoo):
    """70,000 SIRENs of MNIST digits, labelled by class."""

    files = (sources.MNIST_INRS, sources.MNIST_SPLIT)


class FashionInr(InrZoo):
    """70,000 SIRENs of Fashion-MNIST images, labelled by class."""

    files = (sources.FMNIST_INRS, sources.FMNIST_SPLIT)


class CifarInr(InrZoo):
    """60,000 SIRENs of CIFAR-10 images, labelled by class."""

    reader = "cifar_inrs"
    copies: ClassVar[int] = 0  # extra fits of each training image
    files = (sources.CIFAR_INRS,)
    counts = _split_counts(45_000, 5_000, 10_000, confirmed=True)


class CifarInrAugmented(CifarInr):
    """The CIFAR-10 SIRENs, with 20 more fits of each training image."""

    copies = 20
    counts = _split_counts(945_000, 5_000, 10_000, confirmed=True)


class SmallCnnZoo(PublishedZoo):
    family = "cnn"
    reader = "small_cnns"
    side: ClassVar[int] = 28  # of the input images
    counts = (
        ExpectedCount("rows", 270_000, 270_000, True),
        *_split_counts(12_000, 3_000, 15_000, confirmed=False),
    )


class MnistCnn(SmallCnnZoo):
    """The Small CNN Zoo on MNIST, labelled by test accuracy."""

    files = sources.small_cnn(
        "mnist", "mnist", "b516aea9d62a8c8f2acb5b92abfedc4c1f0c2f6f9afd716835ec75103c25cf3b"
    )
    counts = (
        ExpectedCount("rows", 269_973, 269_973, True),
        *_split_counts(11_998, 3_000, 14_999, confirmed=False),
    )


class FashionCnn(SmallCnnZoo):
    """The Small CNN Zoo on Fashion-MNIST, labelled by test accuracy."""

    files = sources.small_cnn(
        "fashion_mnist", "fashion_mnist", "0d13165d28963acdac000d3d033da58b5719920f7d19aadf310173823053b021"
    )


class SvhnCnn(SmallCnnZoo):
    """The Small CNN Zoo on greyscale SVHN, labelled by test accuracy."""

    side = 32
    files = sources.small_cnn(
        "svhn_cropped", "svhn", "c1dcfc521f38071bb4ac2af4866a38a4d2d468630ef60bb70f9ae75c681fc60c"
    )
    counts = (
        ExpectedCount("rows", 269_892, 269_892, True),
        *_split_counts(11_995, 2_999, 14_994, confirmed=False),
    )


class CifarCnn(SmallCnnZoo):
    """The Small CNN Zoo on greyscale CIFAR-10, labelled by test accuracy."""

    side = 32
    files = sources.small_cnn(
        "cifar10",
        "cifar10",
        "04fb71937dc796fc64f6306457de9d95f0d2d8a343db856213b965a4953a4f67",
        md5="bfb306baa78639e1f093e0b1007750f5",
    )


class WildPark(PublishedZoo):
    """CNN Wild Park: CIFAR-10 CNNs of mixed architectures, labelled by test accuracy."""

    family = "cnn"
    reader = "wild_park"
    files = (sources.WILD_PARK, sources.WILD_PARK_SPLIT)
    counts = (
        ExpectedCount("train", 113_586, 113_586, True),
        ExpectedCount("networks", 117_241, 117_241, False),
    )

    def properties(self) -> ZooProperties:
        return ZooProperties(family=self.family, uniform=False)


class TransformerZoo(PublishedZoo):
    family = "transformer"
    reader = "transformers"
    task: ClassVar[str]
    # Each task's two grids have 16,000 runs, and about a quarter of its 63,000 checkpoints are of epoch 75.
    counts = (ExpectedCount("runs", 14_000, 16_000, False),)

    threshold: float = Field(
        0.0, ge=0, lt=1, description="The lowest accuracy kept. Each threshold draws its own split."
    )


class MnistTransformers(TransformerZoo):
    """The Small Transformer Zoo on MNIST, labelled by test accuracy."""

    task = "mnist"
    files = sources.transformers("MNIST-Transformers.zip")


class NewsTransformers(TransformerZoo):
    """The Small Transformer Zoo on AG News, labelled by test accuracy."""

    task = "agnews"
    files = sources.transformers("AG-News-Transformers.zip")


class ThingiSdf(PublishedZoo):
    """Signed-distance networks of Thingi10K's shapes, labelled by topology or category."""

    family = "mlp"
    reader = "thingi"
    files = (sources.THINGI_SDFS, *sources.THINGI_TABLES)

    target: Literal["holes", "category"] = Field(
        "holes", description="`holes`: whether a closed shape of one piece has any. `category`: one of ten."
    )

    @property
    def classes(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("no hole", "hole") if self.target == "holes" else THINGI_CATEGORIES

    @property
    def counts(self) -> tuple[ExpectedCount, ...]:  # type: ignore[override]
        count = 5518 if self.target == "holes" else 6800
        return (ExpectedCount("networks", count, count, confirmed=True),)

    def units_by_target(self) -> dict[str, str | None]:
        return {"whether a shape has a hole" if self.target == "holes" else "a shape's category": None}

    def properties(self) -> ZooProperties:
        return ZooProperties(
            family=self.family, planar=False, inputs=3, width=32, depth=8, activations=(("relu",),)
        )
