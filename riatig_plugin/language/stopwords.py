"""Our list of function words, which also lets TextAttack import where NLTK's data is missing."""

import atexit
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

_LISTING = Path(__file__).with_name("function-words.txt").read_bytes()
FUNCTION_WORDS = frozenset(_LISTING.decode().split())


def provide_stopwords() -> None:
    """Put our list last on NLTK's path, unless NLTK finds one already."""
    import nltk.downloader

    for resource in ("corpora/stopwords", "corpora/stopwords.zip"):
        with suppress(LookupError):
            nltk.data.find(resource)
            return
    # NLTK downloads into the first folder on its path that exists, so its own must exist before ours is added.
    with suppress(OSError):
        Path(nltk.downloader.Downloader().default_download_dir()).mkdir(parents=True, exist_ok=True)
    nltk.data.path.append(_private_data_folder())


def _private_data_folder() -> str:
    """NLTK reads only data that no other account can change, and a clone or an install is often group-writable."""
    root = tempfile.mkdtemp(prefix="riatig-apt-")
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    for folder in ("corpora", "corpora/stopwords"):
        Path(root, folder).mkdir(mode=0o700)
    listing = Path(root, "corpora/stopwords/english")
    listing.touch(mode=0o600)
    listing.write_bytes(_LISTING)
    return root
