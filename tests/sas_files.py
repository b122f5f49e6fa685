"""Writes the least that pandas needs of a .sas7bdat: 32-bit, little-endian, uncompressed, one page of rows."""

import struct

from pandas.io.sas.sas_constants import magic

HEADER_BYTES, PAGE_BYTES, TEXT_BYTES = 1024, 65536, 48


def write_sas(path, columns):
    """`columns` maps names to lists of floats (NaN if missing) or of strings."""
    is_text = [isinstance(values[0], str) for values in columns.values()]
    sizes = [TEXT_BYTES if text else 8 for text in is_text]
    rows = [
        b"".join(
            cell.encode("latin-1").ljust(TEXT_BYTES) if text else struct.pack("<d", cell)
            for cell, text in zip(row, is_text, strict=True)
        )
        for row in zip(*columns.values(), strict=True)
    ]
    header = bytearray(magic.ljust(HEADER_BYTES, b"\0"))
    header[37], header[70] = 1, 29  # Little-endian, Latin-1.
    struct.pack_into("<3I", header, 196, HEADER_BYTES, PAGE_BYTES, 2)
    data = (bytes(16) + struct.pack("<4H", 0x100, len(rows), 0, 0) + b"".join(rows)).ljust(PAGE_BYTES, b"\0")
    path.write_bytes(header + _page(_subheaders(list(columns), is_text, sizes, len(rows))) + data)


def _subheaders(names, is_text, sizes, row_count):
    row_size = bytearray(b"\xf7" * 4 + bytes(476))
    struct.pack_into("<6I", row_size, 20, sum(sizes), row_count, 0, 0, len(names), 0)
    text, pointers, attributes = bytearray(40), b"", b""
    for index, name in enumerate(names):
        pointers += struct.pack("<4H", 0, len(text), len(name), 0)
        attributes += struct.pack("<IIHBB", sum(sizes[:index]), sizes[index], 0, 2 if is_text[index] else 1, 0)
        text += name.encode()
    struct.pack_into("<H", text, 0, len(text))
    return [
        row_size,
        b"\xf6" * 4 + struct.pack("<II", len(names), 0),
        b"\xfd\xff\xff\xff" + text,
        b"\xff\xff\xff\xff" + bytes(8) + pointers + bytes(8),
        b"\xfc\xff\xff\xff" + bytes(8) + attributes + bytes(8),
        *[b"\xfe\xfb\xff\xff" + bytes(48)] * len(names),  # No format and no label.
    ]


def _page(subheaders):
    page, end = bytearray(PAGE_BYTES), PAGE_BYTES
    struct.pack_into("<3H", page, 16, 0, len(subheaders), len(subheaders))
    for index, subheader in enumerate(subheaders):
        end -= len(subheader)
        page[end : end + len(subheader)] = subheader
        struct.pack_into("<II", page, 24 + 12 * index, end, len(subheader))
    return page
