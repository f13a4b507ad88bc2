"""Every zoo that an experiment can name."""

from hiddenprobe.zoo.builders.settings import WildParkBuild
from hiddenprobe.zoo.settings import ZooSettings

ZOOS: dict[str, type[ZooSettings]] = {
    "build-wild-park": WildParkBuild,
}
