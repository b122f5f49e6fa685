import contextlib
import importlib.util
import io
import logging

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oai_files import PATIENT, dicom
from pydicom import uid

from tipmi_cli.errors import UserError
from tipmi_cli.sources.dicom import MissingDecoder, is_dicom, read_dicom

RAMP = np.linspace(0, 4095, 64 * 48).reshape(64, 48).astype(np.uint16)


def read(content):
    return read_dicom(io.BytesIO(content))


def test_twelve_bits_declared_as_sixteen_fill_the_range_despite_a_hot_pixel():
    values = RAMP.copy()
    values[-1, -1] = 65535
    low, high = np.percentile(values, [0.5, 99.5])
    assert np.abs(read(dicom(values)).pixels - 255 * np.clip((values - low) / (high - low), 0, 1)).max() <= 0.51


@pytest.mark.parametrize(
    "content",
    [
        lambda: dicom(4095 - RAMP, "MONOCHROME1"),
        lambda: dicom(RAMP.astype(np.int16) - 2000),
        lambda: dicom(4095 - RAMP, RescaleSlope=-1, RescaleIntercept=0),
        lambda: dicom(RAMP, syntax=uid.RLELossless),
        lambda: dicom(RAMP, syntax=uid.JPEG2000Lossless),
        lambda: dicom(RAMP)[132:],
    ],
    ids=["monochrome1", "signed", "negative slope", "rle", "jpeg 2000", "no preamble"],
)
def test_every_encoding_gives_the_same_picture(content):
    assert np.abs(read(content()).pixels.astype(int) - read(dicom(RAMP)).pixels).max() <= 1


def test_colour_is_kept():
    colour = np.random.default_rng(0).integers(256, size=(8, 6, 3), dtype=np.uint8)
    assert np.array_equal(read(dicom(colour, "RGB")).pixels, colour)


def test_a_tiny_mask_survives_the_percentiles():
    mask = np.zeros((64, 64), np.uint8)
    mask[3, 3] = 1
    assert np.array_equal(read(dicom(mask)).pixels, 255 * mask)


@pytest.mark.parametrize(
    ("tags", "spacing"),
    [
        ({}, None),
        ({"PixelSpacing": [0.1, 0.2]}, (0.1, 0.2)),
        ({"PixelSpacing": [0, 0], "ImagerPixelSpacing": [1, 1]}, (1, 1)),
    ],
)
def test_spacing(tags, spacing):
    assert read(dicom(RAMP, **tags)).spacing == spacing


def test_dicom_is_recognised_without_an_extension(tmp_path):
    (tmp_path / "001").write_bytes(dicom(RAMP))
    (tmp_path / "002").write_bytes(b"text")
    assert [is_dicom(tmp_path / name) for name in ("001", "002", "absent")] == [True, False, False]


def test_several_frames_are_refused():
    with pytest.raises(UserError, match="several frames"):
        read(dicom(np.stack([RAMP, RAMP])))


def test_a_damaged_jpeg_2000_stream_is_refused():
    content = dicom(RAMP, syntax=uid.JPEG2000Lossless)
    start = content.index(b"\xff\x4f\xff\x51") + 8
    with pytest.raises(UserError, match="damaged"):
        read(content[:start] + b"\x99" * 60 + content[start + 60 :])


def test_a_missing_decoder_names_the_extra(monkeypatch):
    content = dicom(RAMP, syntax=uid.JPEG2000Lossless)
    monkeypatch.setattr(pydicom.pixels.get_decoder(uid.JPEG2000Lossless), "_available", {})
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(MissingDecoder, match=r'pip install "\.\[dicom\]"'):
        read(content)


@pytest.mark.filterwarnings("always")
def test_header_text_reaches_no_message_warning_or_log(caplog, recwarn):
    caplog.set_level(logging.DEBUG)
    content = dicom(RAMP, SpecificCharacterSet="ISO_IR 100")
    caplog.clear()
    assert read(content.replace(b"ISO_IR 100", PATIENT[:10].encode())).pixels.shape == RAMP.shape
    with pytest.raises(UserError) as error:
        read(content.replace(b"MONOCHROME2", PATIENT[:11].encode()))
    assert "Invented" not in str(error.value) + caplog.text + str([str(warning.message) for warning in recwarn])
    assert error.value.__suppress_context__


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.integers(128, 560), st.integers(0, 255), st.integers(0, 7000))
def test_a_damaged_file_is_read_or_refused(position, byte, length):
    content = bytearray(dicom(RAMP))
    with pytest.raises(UserError):
        read(content[: length % len(content)])
    content[position] = byte
    with contextlib.suppress(UserError):
        assert read(content).pixels.dtype == np.uint8
