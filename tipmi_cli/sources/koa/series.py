"""One X-ray series as it lies in a download: a plain file, a member of a zip, or either as a `.tar.gz`."""

import gzip
import io
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, BinaryIO, cast

from tipmi_cli.errors import UserError
from tipmi_cli.modalities.dicom import Film, descriptions, read_dicom

MAX_BYTES = 256 * 2**20
"""OAI's knee films are 7 to 34 MB."""


@dataclass(frozen=True)
class FilmFile:
    path: Path
    """For a member of a zip, its name there."""
    archive: zipfile.ZipFile | None = None
    member: zipfile.ZipInfo | None = None

    def __str__(self) -> str:
        return f"{self.archive.filename}: {self.path}" if self.archive else str(self.path)

    @property
    def size(self) -> int:
        return self.member.file_size if self.member else self.path.stat().st_size

    def read(self) -> Film:
        with self._open(verify=True) as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise UserError(f"The file is over {MAX_BYTES // 2**20} MB, too large for a knee film.")
        return read_dicom(io.BytesIO(content))

    def is_bilateral_pa(self) -> bool:
        """By the DICOM header alone; false if that cannot be read."""
        try:
            with self._open(verify=False) as file:
                text = descriptions(cast(BinaryIO, file))
        except UserError:
            return False
        return {"bilateral", "pa", "knee"} <= set(text.split())

    @contextmanager
    def _open(self, verify: bool) -> Iterator[IO[bytes]]:
        try:
            with ExitStack() as stack:
                file: IO[bytes] | None = stack.enter_context(
                    self.archive.open(self.member) if self.archive and self.member else self.path.open("rb")
                )
                unzipped = None
                if self.path.name.lower().endswith(".tar.gz"):
                    unzipped = stack.enter_context(gzip.GzipFile(fileobj=file))
                    tar = stack.enter_context(tarfile.open(fileobj=unzipped, mode="r:"))
                    entry = next((item for item in tar if item.isfile() and is_film_name(Path(item.name).name)), None)
                    file = tar.extractfile(entry) if entry else None
                if file is None:
                    raise UserError("The archive holds no film. Download it again.")
                yield file
                if unzipped and verify:
                    unzipped.read(MAX_BYTES)  # The checksum follows the end of the tar.
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            raise UserError(f"The file cannot be opened: {error.strerror}.") from None
        except RuntimeError:
            raise UserError("The zip is encrypted or uses a method such as Deflate64. Unzip it first.") from None
        except OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error:
            raise UserError("The file is damaged or cut off. Download it again.") from None


def is_film_name(name: str) -> bool:
    """Films are called `001`. Previews, unfinished downloads and file managers' litter lie beside them."""
    litter = (".jpg", ".jpeg", ".png", ".partial", ".txt", ".xml", ".json", ".db", ".ini")
    return not name.startswith(".") and not name.lower().endswith((*litter, "dicomdir"))
