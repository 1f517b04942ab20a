"""What the first and last bytes of an audio file say: its container, and whether it is all there.

Decoders read a file that was cut short as a shorter recording, so this has to be asked apart.
"""

import re
import struct
import zlib
from typing import NamedTuple

from workbench.errors import WorkbenchError
from workbench.storage.audio_bytes import Encoded

# A program that writes to a pipe cannot go back to fill in the size, so it leaves 0 or a number
# just under 2**31 or 2**32.
_PLACEHOLDER_MARGIN = 1 << 17
#: About what sox leaves in an AIFF header.
_AIFF_PLACEHOLDER = 0x7F00_0000
_MP4_BOXES = (b"ftyp", b"styp", b"moov", b"moof", b"mdat", b"free", b"wide")
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MATROSKA_SEGMENT = bytes.fromhex("18538067")
_LONGEST_OGG_PAGE = 65_307
_LONGEST_OGG_HEADER = 27 + 255
#: Ogg's checksum is zlib's, with the bits of each byte in reverse order.
_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
ID3V1_BYTES = 128
#: libsndfile shortens a size that the file cannot hold, and tells only its log.
_SHORTENED = re.compile(
    r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.MULTILINE
)


def container_of(encoded: Encoded) -> str | None:
    """FFmpeg's name for it, if it is MP3 or one that libsndfile lacks."""
    if (head := encoded.head[:8]).startswith((b"RIFF", b"fLaC")):
        return None
    if head.startswith(b"ID3"):
        head = encoded.peek(_after_id3(encoded, 0), 8)
    if head[4:] in _MP4_BOXES:
        return "mov"
    if head.startswith(b"\x1a\x45\xdf\xa3"):
        return "matroska"
    if head.startswith(b"\x30\x26\xb2\x75"):
        return "asf"
    if _starts_frame(head):
        return "mp3" if head[1] & 6 else "aac"
    return None


def _starts_frame(head: bytes) -> bool:
    return int.from_bytes(head[:2]) >= 0xFFE0


def _after_id3(encoded: Encoded, at: int) -> int:
    while len(tag := encoded.peek(at, 10)) == 10 and tag.startswith(b"ID3"):
        size = sum(byte << 7 * k for k, byte in enumerate(tag[:5:-1]))
        at += 10 + size + (10 if tag[5] & 0x10 else 0)  # with a footer
    return at


class Xing(NamedTuple):
    """The frame in which an MP3's encoder states its length."""

    #: Whether the file has as many bytes as that frame says.
    bytes_agree: bool


def xing_of(encoded: Encoded) -> Xing | None:
    """None if there is none, or if more audio follows what it covers, as in joined files."""
    head = encoded.peek(start := _after_id3(encoded, 0), 52)
    if len(head) < 52 or not _starts_frame(head):
        return None
    mpeg1, mono = bool(head[1] & 8), head[3] >= 0xC0
    at = 4 + ((17, 9), (32, 17))[mpeg1][mono]
    mark, flags, frames, size = struct.unpack_from(">4sIII", head, at)
    if mark not in (b"Xing", b"Info") or not flags & 1 or not frames:
        return None
    if not flags & 2 or (end := start + size) > encoded.size:
        return Xing(bytes_agree=False)
    if encoded.peek(end, 3) == b"TAG":
        end += ID3V1_BYTES
    return None if _starts_frame(encoded.peek(_after_id3(encoded, end), 2)) else Xing(True)


def wav_placeholder_at(encoded: Encoded) -> int:
    """The offset of a WAV's data size if that is a placeholder, else 0. Refuses a truncated WAV."""
    head, at = encoded.head, 12
    while head.startswith(b"RIFF") and at + 8 <= len(head):
        chunk, claimed = struct.unpack_from("<4sI", head, at)
        held = encoded.size - at - 8
        if chunk == b"data":
            if claimed == 0:
                return at + 4 if held and not head.startswith((b"LIST", b"id3 "), at + 8) else 0
            if claimed <= held:
                return 0
            if _is_placeholder(claimed):
                return at + 4
            raise encoded.truncated(
                f"the header at offset {at} claims {claimed:,} bytes of audio, but {held:,} follow"
            )
        at += 8 + claimed + claimed % 2
    return 0


def _is_placeholder(size: int) -> bool:
    usual = _AIFF_PLACEHOLDER, 2**31, 2**32
    return size >= 2**62 or any(abs(size - one) < _PLACEHOLDER_MARGIN for one in usual)


def _claims(claimed: int, held: int, unit: str = "bytes") -> str:
    return f"its header claims {claimed:,} {unit}, but it has {held:,}" if claimed > held else ""


def logged_truncation(log: str) -> str:
    """For WAV, RF64, W64, AIFF, AU and CAF, from what libsndfile noted as it opened the file."""
    for match in _SHORTENED.finditer(log) if "should be" in log else ():
        claimed, held = map(int, match.groups())
        if claimed > held + 8 and not _is_placeholder(claimed):  # some count a chunk's header
            return _claims(claimed, held)
    return ""


def sphere_truncation(encoded: Encoded, samples: int, channels: int) -> str:
    """Some writers count the samples of all channels together."""
    match = re.search(rb"\nsample_count -i (\d{1,18})", encoded.head)
    claimed = int(match[1]) if match else 0
    return "" if claimed == samples * channels else _claims(claimed, samples, "samples")


def _ogg_page_size(head: bytes) -> int:
    """Its header, the sizes of its segments, and those segments."""
    body = 27 + head[26] if len(head) > 26 else 27
    return body + sum(head[27:body])


def ogg_truncation(encoded: Encoded) -> str:
    """Ogg states no length, but each page states its own. Refuses files that were joined."""
    tail = encoded.peek(max(0, encoded.size - _LONGEST_OGG_PAGE), _LONGEST_OGG_PAGE)
    if (at := tail.rfind(b"OggS\0")) < 0:
        return "it ends with something other than an Ogg page"
    page = tail[at:]
    end = _ogg_page_size(page)
    if end > len(page) or (end < len(page) and not page[5] & 4):  # 4 marks a stream's last page
        return "it ends in the middle of an Ogg page"
    if page[14:18] != encoded.head[14:18]:
        raise WorkbenchError(
            f"{encoded.name} holds several Ogg streams, of which only the first would be read; "
            "encode it again as one"
        )
    return ""


def require_ogg_pages(encoded: Encoded, start: int, end: int) -> None:
    """Refuse a damaged page between two offsets. Decoders skip it, and give later audio instead."""
    at = start and start + max(0, encoded.peek(start, _LONGEST_OGG_PAGE + 5).find(b"OggS\0"))
    while at < end and len(head := encoded.peek(at, _LONGEST_OGG_HEADER)) > 26:
        size = _ogg_page_size(head)
        if len(page := encoded.peek(at, size)) < size and page.startswith(b"OggS"):
            return  # it was cut short, which `ogg_truncation` tells
        checksum = zlib.crc32((page[:22] + bytes(4) + page[26:]).translate(_REVERSED), 2**32 - 1)
        if checksum ^ (2**32 - 1) != int.from_bytes(page[22:26].translate(_REVERSED)):
            raise encoded.undecodable(f"the Ogg page at offset {at:,} is damaged")
        if page[5] & 4:  # a tag may follow the last page
            return
        at += size


def last_ogg_page_samples(encoded: Encoded) -> int:
    """The samples between the ends of its last two pages."""
    tail = encoded.peek(max(0, encoded.size - 2 * _LONGEST_OGG_PAGE), 2 * _LONGEST_OGG_PAGE)
    ends = [int.from_bytes(page[1:9], "little", signed=True) for page in tail.split(b"OggS\0")[1:]]
    return ends[-1] - ends[-2] if len(ends) > 1 and 0 < ends[-2] <= ends[-1] else 2**62


def container_truncation(encoded: Encoded, container: str) -> str:
    """MP4, Matroska and ASF state their size, unless they were written to a pipe."""
    if container == "ogg":
        return ogg_truncation(encoded)
    head, claimed = encoded.head, 0
    if container == "mov":
        while len(box := encoded.peek(claimed, 16)) >= 8 and box[4:8].isalnum():
            size = int.from_bytes(box[8:] if box[:4] == b"\0\0\0\1" else box[:4])
            # A size of 0 runs to the end of the file, and a tag may follow the last box.
            if size < 8 or (claimed + size > encoded.size and box[4:8] not in _MP4_BOXES):
                break
            claimed += size
    elif container == "matroska" and len(segment := head.partition(_MATROSKA_SEGMENT)[2]) >= 8:
        width = 9 - segment[0].bit_length()
        unknown = (1 << 7 * width) - 1
        if (size := int.from_bytes(segment[:width]) & unknown) != unknown:
            claimed = len(head) - len(segment) + width + size
    elif container == "asf" and len(fields := head.partition(_ASF_PROPERTIES)[2]) > 72:
        broadcast = fields[72] & 1
        claimed = 0 if broadcast else int.from_bytes(fields[24:32], "little")
    return _claims(claimed, encoded.size)
