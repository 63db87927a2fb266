"""From a folder, by way of any download and the resized copy, to a pipeline."""

from pathlib import Path

from audit.capsnet.data.smallnorb.pipeline import SmallNorbPipeline, SmallNorbSettings
from audit.capsnet.data.smallnorb.resized import open_resized
from audit.capsnet.data.smallnorb.source import Folder, SmallNorbFiles
from audit.data.cache import cache_lock
from audit.data.interface import DataIdentity, Dataset, Pipeline
from audit.data.names import Names


class SmallNorb(Dataset[SmallNorbSettings]):
    name = "smallnorb"
    official = Names("smallNORB", ("animal", "human", "airplane", "truck", "car"))
    settings_type = SmallNorbSettings

    def identify(self, directory: Path | None) -> DataIdentity:
        return Folder(directory).identify()

    def files(self, directory: Path | None) -> tuple[Path, ...]:
        return Folder(directory).paths

    def prepare(self, directory: Path | None) -> None:
        source = _complete_source(directory)
        for split in (source.train, source.test):
            open_resized(split)

    def pipeline(self, directory: Path | None, settings: SmallNorbSettings) -> Pipeline:
        return SmallNorbPipeline(_complete_source(directory), settings)


def _complete_source(directory: Path | None) -> SmallNorbFiles:
    if Folder(directory).missing:
        from audit.capsnet.data.smallnorb.download import download

        with cache_lock("smallnorb-download"):
            # Another process may have fetched them while this one waited.
            if (folder := Folder(directory)).missing:
                folder.check_completable()
                download(folder.missing, folder.path)
    return Folder(directory).read()
