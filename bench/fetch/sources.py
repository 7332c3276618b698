"""Where each file is published, and its checked content."""

import hashlib
import io
import subprocess
import urllib.request
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from http.client import HTTPException

UCI = "https://archive.ics.uci.edu/static/public"
GITHUB = "https://raw.githubusercontent.com"
BANKING = f"{GITHUB}/PolyAI-LDN/task-specific-datasets/master/banking_data"
FASHION = f"{GITHUB}/zalandoresearch/fashion-mnist/master/data/fashion"
CIFAR_N = f"{GITHUB}/UCSC-REAL/cifar-10-100n/main/data"
TORONTO = "https://www.cs.toronto.edu/~kriz"


@dataclass(frozen=True)
class Source:
    url: str
    checksum: str | None
    """Of the content: SHA-256, or MD5 where the publisher gives that."""
    member: str | None = None
    """Within a zip file, whose own bytes change when it is packed again."""


SOURCES = {
    "shuttle.trn": Source(
        f"{UCI}/148/statlog+shuttle.zip",
        "87b24ee9fb5137e1d417659cf905d84d0e15342bbaa60770f1ae83da1a38200a",
        "shuttle.trn.Z",
    ),
    "shuttle.tst": Source(
        f"{UCI}/148/statlog+shuttle.zip",
        "f776934a628d9b94c482cb058a76ddaa63823e0f74aec065813c9dff3b89d661",
        "shuttle.tst",
    ),
    "letter": Source(
        f"{UCI}/59/letter+recognition.zip",
        "2b89f3602cf768d3c8355267d2f13f2417809e101fc2b5ceee10db19a60de6e2",
        "letter-recognition.data",
    ),
    "skin": Source(
        f"{UCI}/229/skin+segmentation.zip",
        "e30c0a845385dcc95a45c45ed263465674a49638e98ef740afd520769c7714a4",
        "Skin_NonSkin.txt",
    ),
    "adult-train.csv": Source(
        f"{UCI}/2/adult.zip", "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d", "adult.data"
    ),
    "adult-test.csv": Source(
        f"{UCI}/2/adult.zip", "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05", "adult.test"
    ),
    "banking77-train.csv": Source(
        f"{BANKING}/train.csv", "b06e26ac675513959a63135f11b94ea7786ed02da65db93a5650d8838cbc664b"
    ),
    "banking77-test.csv": Source(
        f"{BANKING}/test.csv", "d12d6e3bc4c3103966ae786dc435913c0c563dfa328f5a3646d0e62cfeeb474d"
    ),
    "mnist": Source(
        "https://storage.googleapis.com/tensorflow/tf-keras-datasets/mnist.npz",
        "731c5ac602752760c8e48fbffcf8c3b850d9dc2a2aedcf2cc48468fc17b673d1",
    ),
    **{
        name: Source(f"{FASHION}/{name}", checksum)
        for name, checksum in {
            "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
        }.items()
    },
    "cifar10": Source(f"{TORONTO}/cifar-10-binary.tar.gz", "c32a1d4ab5d03f1284b67883e8d87530"),
    "cifar100": Source(f"{TORONTO}/cifar-100-binary.tar.gz", "03b5dce01913d631647c71ecec9e9cb8"),
    # These have no published checksum. Their clean labels must equal those of the images.
    "cifar10n": Source(f"{CIFAR_N}/CIFAR-10_human.pt", None),
    "cifar100n": Source(f"{CIFAR_N}/CIFAR-100_human.pt", None),
}


def content_of(name: str) -> bytes:
    source = SOURCES[name]
    content = _downloaded(source.url)
    if source.member is not None:
        try:
            content = zipfile.ZipFile(io.BytesIO(content)).read(source.member)
        except (zipfile.BadZipFile, KeyError):
            raise ValueError(f"{source.url} is no zip file that holds {source.member}") from None
        if source.member.endswith(".Z"):  # Python has no reader for the format of `compress`.
            content = subprocess.run(["gzip", "-dc"], input=content, capture_output=True, check=False).stdout
    if source.checksum is not None:
        kind = "md5" if len(source.checksum) == 32 else "sha256"
        if (found := hashlib.new(kind, content, usedforsecurity=False).hexdigest()) != source.checksum:
            raise ValueError(
                f"{source.url} is damaged or has changed: its {kind} is {found}, not {source.checksum}"
            )
    return content


@lru_cache(1)
def _downloaded(url: str) -> bytes:
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            return response.read()
    except (OSError, HTTPException) as error:
        raise OSError(f"cannot download {url}: {getattr(error, 'reason', error)}") from None
