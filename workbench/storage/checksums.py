"""Checksums of stored bytes. They do not depend on where a file lies, or on how it is decoded."""

import hashlib

from workbench.storage.audio import AudioFile
from workbench.storage.reading import StoredFile

_CHUNK_BYTES = 1 << 20


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


class Checksums:
    """For one pass over a corpus, in which many items may be segments of one recording."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int, int], str] = {}

    def of_file(self, path: str) -> str:
        with StoredFile(path) as file:
            return self._of_bytes(file, 0, file.size)

    def of_audio(self, audio: AudioFile) -> str:
        if audio.content is not None:
            return checksum(audio.content)
        if audio.span is None:
            return self.of_file(audio.name)
        with audio.span.open() as file:
            return self._of_bytes(file, audio.span.offset, audio.span.size)

    def _of_bytes(self, file: StoredFile, offset: int, size: int) -> str:
        place = file.path, offset, size
        if place not in self._known:
            digest, end = hashlib.sha256(), offset + size
            for start in range(offset, end, _CHUNK_BYTES):
                digest.update(file.read(start, min(_CHUNK_BYTES, end - start)))
            self._known[place] = digest.hexdigest()[:16]
        return self._known[place]
