"""Whether a container is all there. Decoders read a file that was cut short as a shorter one."""

import zlib

from workbench.errors import WorkbenchError
from workbench.storage.audio_bytes import AudioBytes

_MP4_BOXES = (b"ftyp", b"styp", b"moov", b"moof", b"mdat", b"free", b"wide")
_MATROSKA_SEGMENT = bytes.fromhex("18538067")
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_LONGEST_OGG_PAGE = 65_307
_LONGEST_OGG_HEADER = 27 + 255
#: Ogg's checksum is zlib's, with the bits of each byte in reverse order.
_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def shortfall(declared: int, found: int, unit: str = "bytes") -> str:
    """How a file shows that it was cut short; empty if it has all that its header declares."""
    if declared <= found:
        return ""
    return f"its header claims {declared:,} {unit}, but it has {found:,}"


def is_placeholder(size: int) -> bool:
    """A program that writes to a pipe cannot go back to fill in the size, and leaves a huge one."""
    usual = 0x7F00_0000, 2**31, 2**32  # the first is what sox leaves in AIFF
    return size >= 2**62 or any(abs(size - one) < 2**17 for one in usual)


def require_whole_container(file: AudioBytes, container: str) -> None:
    """`container` is FFmpeg's name for it. Bare MP3 and AAC frames have none."""
    declared_size = {"mov": _mp4_size, "matroska": _matroska_size, "asf": _asf_size}
    truncation = ogg_truncation(file) if container == "ogg" else ""
    if container in declared_size:
        truncation = shortfall(declared_size[container](file), file.size)
    if truncation:
        raise file.truncated(truncation)


def _mp4_size(file: AudioBytes) -> int:
    """The sum of the sizes of its boxes."""
    total = 0
    while total + 8 <= file.size:
        box = file.peek(total, 16)
        size, kind = int.from_bytes(box[:4]), box[4:8]
        if size == 1:
            size = int.from_bytes(box[8:])
        # A size of 0 runs to the end of the file, and a tag may follow the last box.
        if size < 8 or (total + size > file.size and kind not in _MP4_BOXES):
            break
        total += size
    return total


def _matroska_size(file: AudioBytes) -> int:
    """0 if it was written to a pipe."""
    before, mark, segment = file.peek(0, 4096).partition(_MATROSKA_SEGMENT)
    if len(segment) < 8:
        return 0
    width = 9 - segment[0].bit_length()
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(segment[:width]) & unknown
    return 0 if size == unknown else len(before + mark) + width + size


def _asf_size(file: AudioBytes) -> int:
    """0 if it was written to a pipe."""
    fields = file.peek(0, 4096).partition(_ASF_PROPERTIES)[2]
    if len(fields) <= 72 or fields[72] & 1:
        return 0
    return int.from_bytes(fields[24:32], "little")


def ogg_truncation(file: AudioBytes) -> str:
    """Ogg declares no size, but each page declares its own. Refuses files that were joined."""
    tail = file.peek(max(0, file.size - _LONGEST_OGG_PAGE), _LONGEST_OGG_PAGE)
    _, mark, rest = tail.rpartition(b"OggS\0")
    if not mark:
        return "it ends with something other than an Ogg page"
    page = mark + rest
    size = _ogg_page_size(page)
    # Only a page that is marked as its stream's last may be followed by something, such as a tag.
    if size > len(page) or (size < len(page) and not page[5] & 4):
        return "it ends in the middle of an Ogg page"
    if page[14:18] != file.head[14:18]:
        raise WorkbenchError(
            f"{file.name} holds several Ogg streams, of which only the first would be read; "
            "encode it again as one"
        )
    return ""


def require_ogg_pages(file: AudioBytes, start: int, end: int) -> None:
    """Refuse a damaged page between two offsets. Decoders skip it, and give later audio instead.

    libsndfile's log cannot stand in for this: it omits a damaged last page, and long tags fill it.
    """
    at = start
    if start:
        at += max(0, file.peek(start, _LONGEST_OGG_PAGE + 5).find(b"OggS\0"))
    while at < min(end, file.size - 26):
        size = _ogg_page_size(file.peek(at, _LONGEST_OGG_HEADER))
        page = file.peek(at, size)
        if len(page) < size and page.startswith(b"OggS"):
            return  # it was cut short, which `ogg_truncation` tells
        checksum = zlib.crc32((page[:22] + bytes(4) + page[26:]).translate(_REVERSED), 2**32 - 1)
        if checksum ^ (2**32 - 1) != int.from_bytes(page[22:26].translate(_REVERSED)):
            raise file.undecodable(f"the Ogg page at offset {at:,} is damaged")
        if page[5] & 4:  # a tag may follow the last page
            return
        at += size


def _ogg_page_size(page: bytes) -> int:
    """Its header, which ends with the sizes of its segments, and those segments."""
    header_size = 27 + int.from_bytes(page[26:27])
    return header_size + sum(page[27:header_size])
