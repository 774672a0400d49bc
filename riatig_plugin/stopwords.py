"""Our list of function words, which also lets TextAttack import where NLTK's data is missing."""

from contextlib import suppress
from pathlib import Path

NLTK_FALLBACK = Path(__file__).parent / "nltk_data"
FUNCTION_WORDS = frozenset((NLTK_FALLBACK / "corpora/stopwords/english").read_text(encoding="utf-8").split())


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
    nltk.data.path.append(str(NLTK_FALLBACK))
